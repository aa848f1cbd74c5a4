"""Read Flower's run config as a request for a run.

Flower accepts only keys that `pyproject.toml` declares, and cannot tell an override from a
default. So every key is declared there as "", which means: leave this as the config has it.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.config.keys import value_keys
from fedgen_app.config.settings import Settings
from fedgen_app.config.sources import DEFAULT_PRESET, load_settings, parse_value
from fedgen_app.results.folder import RunFolder

RUN_KEYS = ("config", "out", "resume")
# One of these opens the details that Flower keeps of a run that ended with a message.
CAN_RESUME, CANNOT_RESUME = "It can resume:", "It cannot go on:"


@dataclass(frozen=True)
class RunRequest:
    settings: Settings
    folder: RunFolder
    resume: bool = False

    @classmethod
    def fresh(cls, settings: Settings, out: Path | None) -> "RunRequest":
        return cls(settings, RunFolder.new(out, settings.strategy))

    @classmethod
    def resumed(cls, path: Path) -> "RunRequest":
        folder = RunFolder.existing(path)
        is_copy = folder.summary.is_file() and not folder.checkpoint.exists()
        if is_copy and "adaptation" in folder.read_summary():
            raise FedGenError(f"{folder.path} holds an adapted model, with no run to resume.")
        return cls(load_settings(str(folder.config)), folder, resume=True)

    @contextmanager
    def claimed(self) -> Iterator["RunRequest"]:
        """Claim the folder, and yield a request to resume it. A new run that fails frees it."""
        if not self.resume:
            if (earlier := self.settings.from_) and self.folder.path.is_relative_to(
                Path(earlier).resolve()
            ):
                raise FedGenError(
                    f"{self.folder.path} is inside the earlier run, which must stay as it is."
                )
            self.folder.claim(self.settings)
        try:
            yield replace(self, resume=True)
        except FedGenError as error:
            if not (self.resume or isinstance(error, ResumableError)):
                self.folder.release_if_untrained()
            raise


def declared_keys() -> list[str]:
    """Return what `[tool.flwr.app.config]` must list."""
    return [key for key in (*RUN_KEYS, "model", *value_keys()) if key != "format-version"]


def read_run_config(run_config: Mapping[str, bool | int | float | str]) -> RunRequest:
    given = {key: value for key, value in run_config.items() if value != ""}
    config, out, resume = (str(given.pop(key, "")) for key in RUN_KEYS)
    if resume:
        if config or out or given:
            raise FedGenError("resume continues a run with its own settings. Give no other key.")
        return RunRequest.resumed(Path(resume))
    # Run configs have no lists, tables or nulls, so those arrive as YAML in a string.
    overrides = {
        key: parse_value(key, value) if isinstance(value, str) else value
        for key, value in given.items()
    }
    settings = load_settings(config or DEFAULT_PRESET, overrides)
    return RunRequest.fresh(settings, Path(out) if out else None)
