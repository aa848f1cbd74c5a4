"""Read a data file that comes with an installed package, and check it against its checksum."""

import hashlib
from importlib import metadata
from pathlib import Path

from fedgen_app.common.errors import FedGenError


def read_packaged(requirement: str, file: str, sha256: str) -> bytes:
    """Return the bytes of `file`, in the package that `requirement` pins as `NAME==VERSION`."""
    name = requirement.partition("==")[0]
    fix = f"Run: pip install --force-reinstall --no-deps {requirement}"
    # Importing the package would bring all its dependencies with it, only to open one file.
    try:
        path = Path(str(metadata.distribution(name).locate_file(f"{name}/{file}")))
    except metadata.PackageNotFoundError:
        raise FedGenError(f"This data comes with the {name} package. {fix}") from None
    content = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(content).hexdigest() != sha256:
        raise FedGenError(f"{path} is missing or fails its checksum. {fix}")
    return content
