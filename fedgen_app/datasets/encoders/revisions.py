"""A pretrained model's revision is a commit on the hub, or the hash of a folder's contents."""

from pathlib import Path

from fedgen_app.common.errors import FedGenError, requires_extra
from fedgen_app.datasets.fingerprint import fingerprint, stat_files

FOLDER_PREFIX = "files-"  # before a folder's hash
CONFIGS = ["config.json", "modules.json"]


def current_revision(model: str, wanted: str | None, setting: str) -> str:
    """Return the commit that `wanted` names on the hub, or the hash of a folder.

    `wanted` is a branch, a tag or a commit, and None is main. Without a network, the hub's local
    cache answers. A folder has one revision, and is refused if `wanted` is another's.
    """
    if not Path(model).is_dir():
        return _commit(model, wanted, setting)
    found = folder_hash(model)
    if folder_changed(wanted, found):
        raise FedGenError(
            f"{setting}: the folder {model} has the revision {found}, not '{wanted}'. Remove the "
            "revision from the config, or give the folder that has it."
        )
    return found


def folder_changed(revision: str | None, found: str) -> bool:
    """Tell whether a folder has changed. One that stands in for a hub's model has no commit."""
    return bool(revision and revision.startswith(FOLDER_PREFIX) and revision != found)


def folder_hash(folder: str) -> str:
    """Hash the names and contents of a folder's files, wherever it lies."""
    # Git and the hub's client keep their own records in hidden folders.
    stats = [each for each in stat_files([folder]) if "/." not in f"/{each.relative_path}"]
    return FOLDER_PREFIX + fingerprint(sorted(stats, key=lambda each: each.relative_path))


def load_error(setting: str, model: str, revision: str | None, error: Exception) -> FedGenError:
    """Turn a failure of the hub's libraries into an error for the user."""
    reason = str(error).strip().partition("\n")[0].rstrip(".")
    at = f" at revision {revision}" if revision and not Path(model).is_dir() else ""
    return FedGenError(
        f"{setting}: cannot load '{model}'{at}: {reason}. Check the name and the network, or give "
        "a folder that holds the model."
    )


def _commit(model: str, wanted: str | None, setting: str) -> str:
    with requires_extra("pretrained", setting):
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    # sentence-transformers lets its own models go without their owner's name.
    for name in [model] if "/" in model else [f"sentence-transformers/{model}", model]:
        try:
            return Path(snapshot_download(name, revision=wanted, allow_patterns=CONFIGS)).name
        except Exception as error:  # the hub's libraries raise many kinds
            failure = error
    raise load_error(setting, model, wanted, failure) from failure
