"""List the packages that a node needs. It gets fedgen itself from the server, with each run."""

from contextlib import suppress
from importlib import metadata

from fedgen_app.config.settings import Settings
from fedgen_app.datasets.files.locate import is_dataset

REQUIRED = (
    "flwr",
    "beautifulsoup4",
    "cryptography",
    "filelock",
    "numpy",
    "openpyxl",
    "pillow",
    "pyarrow",
    "pydantic",
    "pyyaml",
    "safetensors",
    "scipy",
    "torch",
    "xopen",
)


def requirements(settings: Settings) -> str:
    """Return `requirements.txt`, pinned to the server's versions so that both compute alike."""
    data = settings.data
    needed = {
        "seglearn": data.dataset,
        "datasets": any(map(is_dataset, [*data.train, *data.test])),
        "sentence-transformers": data.text.model,
        "transformers": data.image.model,
    }
    return "".join(f"{_pinned(name)}\n" for name in [*REQUIRED, *filter(needed.get, needed)])


def _pinned(name: str) -> str:
    with suppress(metadata.PackageNotFoundError):
        return f"{name}=={metadata.version(name).partition('+')[0]}"  # any build of torch will do
    return name
