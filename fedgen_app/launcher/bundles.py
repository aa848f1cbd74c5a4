"""A site keeps its own copy of the code that its owner approved, and knows a bundle by its hash."""

import difflib
import hashlib
import io
import re
import shutil
import tomllib
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Self

from fedgen_app.common.errors import FedGenError, wrap_errors
from fedgen_app.results.folder import wrap_write_errors, write_atomic

PACKAGE = Path(__file__).parents[1]
CLIENT_APP = f"{PACKAGE.name}.client_app:app"
APPROVED = Path("app/approved")  # in a site's folder: it names the folder of one version
SUFFIXES = (".py", ".yaml")
MAX_BYTES, MAX_PENDING = 50 * 2**20, 5


@dataclass(frozen=True)
class Bundle:
    """A bundle is the code in a Flower App Bundle, a wheel or an installed package, by path."""

    files: dict[str, bytes]

    @classmethod
    def installed(cls, package: Path = PACKAGE) -> Self:
        files = (each for each in package.rglob("*") if each.suffix in SUFFIXES)
        return cls({e.relative_to(package.parent).as_posix(): e.read_bytes() for e in files})

    @classmethod
    def of_archive(cls, content: bytes) -> Self:
        """Read the package, any other code, and the entry point if it is not the usual one."""
        with (
            wrap_errors("The bundle is unreadable"),
            zipfile.ZipFile(io.BytesIO(content)) as zipped,
        ):
            if sum(each.file_size for each in zipped.infolist()) > MAX_BYTES:
                raise FedGenError("The bundle is far larger than fedgen.")
            files = {
                name: zipped.read(name)
                for name in zipped.namelist()
                if name.endswith(SUFFIXES if name.startswith(f"{PACKAGE.name}/") else ".py")
            }
            if "pyproject.toml" in zipped.namelist():
                project = zipped.read("pyproject.toml")
                app = tomllib.loads(project.decode())["tool"]["flwr"]["app"]
                files |= (
                    {}
                    if app["components"]["clientapp"] == CLIENT_APP
                    else {"pyproject.toml": project}
                )
        return cls(files)

    @cached_property
    def hash(self) -> str:
        """Hash the files alone, so that it does not matter how or where they were packed."""
        listing = [(name, hashlib.sha256(self.files[name]).hexdigest()) for name in self.files]
        return hashlib.sha256(ascii(sorted(listing)).encode()).hexdigest()

    def changes_from(self, old: "Bundle") -> Iterator[str]:
        """Yield the lines of a unified diff."""
        for name in sorted(old.files.keys() | self.files.keys()):
            sides = [each.files.get(name, b"").decode(errors="replace") for each in (old, self)]
            # Lines end where Python's parser says, which `splitlines` would not do.
            before, after = (re.split(r"\r\n?|\n", each) if each else [] for each in sides)
            if old.files.get(name) != self.files.get(name):
                change = "Changed" if name in old.files else "Added"
                yield f"{change if name in self.files else 'Removed'}: {name}"
            names = f"approved/{name}", f"new/{name}"
            for line in difflib.unified_diff(before, after, *names, lineterm=""):
                # Invisible characters could make a line read as other than it runs.
                yield "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)

    def check_approvable(self) -> None:
        for name in self.files:
            if (parts := PurePosixPath(name).parts)[0] != PACKAGE.name or ".." in parts:
                raise FedGenError(
                    f"The bundle brings {name}, which is no part of fedgen, so it cannot be "
                    "approved. For a model of your own, see allow in node.toml."
                )
        if f"{PACKAGE.name}/launcher/executor.py" not in self.files:
            raise FedGenError(
                "The bundle has no launcher, so it is older than approval, or no fedgen."
            )

    def approve(self, site: Path) -> None:
        """Install the files, and then make them the approved ones in a single step."""
        self.check_approvable()
        folder = (site / APPROVED).with_name(self.hash[:16])
        with wrap_write_errors(folder):
            shutil.rmtree(folder, ignore_errors=True)
            for name, content in self.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
        write_atomic(site / APPROVED, f"{folder.name}\n".encode())


def approved_folder(site: Path) -> Path:
    """Return the folder that holds the approved package."""
    if not (file := site / APPROVED).is_file():
        raise FedGenError(f"There is no {file}. Use a site's folder from 'fedgen deploy init'.")
    return file.with_name(file.read_text().strip()).absolute()


def keep_pending(state: Path, bundle: Bundle, content: bytes) -> None:
    """Keep a refused bundle for its owner to inspect. A server cannot fill the disk with them."""
    with wrap_write_errors(folder := state / "pending"):
        folder.mkdir(parents=True, exist_ok=True)
        write_atomic(folder / f"{bundle.hash}.fab", content)
        for old in pending(state)[MAX_PENDING:]:
            old.unlink()


def pending(state: Path) -> list[Path]:
    """Return the refused bundles, newest first."""
    return sorted(state.glob("pending/*.fab"), key=lambda file: -file.stat().st_mtime_ns)
