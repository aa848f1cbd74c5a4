"""Define the errors that a user can fix, which are shown as messages and never as tracebacks."""

import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from traceback import extract_tb

from fedgen_app.common.formatting import join_limited

LONGEST_CELL_SHOWN = 40
MOST_CHOICES_SHOWN = 30
# As in pyproject.toml, which an installed package and a node both lack.
EXTRAS = {
    "datasets": ["datasets"],
    "onnx": ["onnx", "onnxruntime", "onnxscript"],
    "pretrained": ["sentence-transformers", "transformers"],
}

Choices = dict[str, tuple[str, object]]


class FedGenError(Exception):
    """The message names the cause and the fix."""


class ResumableError(FedGenError):
    """Nothing is wrong with the run itself: once the disk or the nodes are back, it can resume."""


class WriteError(ResumableError):
    """A disk is full, or a folder cannot be written."""


class PrivateError(FedGenError):
    """The message quotes a site's data, so it stays at the site. Only `public` may leave."""

    def __init__(self, message: str, public: str) -> None:
        super().__init__(message)
        self.public = public

    def __reduce__(self) -> tuple[type[Exception], tuple[str, str]]:
        return PrivateError, (str(self), self.public)  # so that it can leave a worker process


class CellError(PrivateError):
    """A cell is unreadable or ambiguous. `choices` maps each reading to a setting and value."""

    def __init__(
        self, location: str, value: object, problem: str, choices: Choices | None = None
    ) -> None:
        self.choices = choices or {}
        shown = repr(str(value)[:LONGEST_CELL_SHOWN])
        super().__init__(f"{location}: {shown} {problem}", f"{location}: the value {problem}")


def closest(name: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `name` most plausibly misspells."""
    by_folded = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(name.lower().replace("_", "-"), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggest(name: str, choices: Iterable[str]) -> str:
    """Return sentences that suggest the closest choice, then list all of them."""
    choices = list(choices)
    match = closest(name, choices)
    listing = f"Choose from: {join_limited(choices, MOST_CHOICES_SHOWN)}."
    return f"Did you mean '{match}'? {listing}" if match else listing


def describe_error(error: BaseException) -> str:
    """Return one line on an error. An unexpected one gets its type and last non-library frame."""
    if isinstance(error, PrivateError):
        return error.public
    if isinstance(error, FedGenError):
        return str(error)
    locations = [
        f" ({frame.filename}, line {frame.lineno})"
        for frame in extract_tb(error.__traceback__)
        if "site-packages" not in frame.filename and not frame.filename.startswith("<")
    ]
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message}{locations[-1] if locations else ''}"


@contextmanager
def requires_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional package into a message on how to install it."""
    try:
        yield
    except ImportError as error:
        raise FedGenError(
            f"{purpose} needs the '{extra}' extra ({error}). Run pip install '.[{extra}]' in "
            f"fedgen's source folder, or anywhere: pip install {' '.join(EXTRAS[extra])}"
        ) from None


@contextmanager
def wrap_errors(context: str) -> Iterator[None]:
    """Turn a failure in the user's own code into a message that opens with `context`."""
    try:
        yield
    except FedGenError:
        raise
    except Exception as error:
        raise FedGenError(f"{context}: {describe_error(error)}") from error


@contextmanager
def resumable(marker: Path, *options: str) -> Iterator[None]:
    """Show the command that resumes, if the work stops after the file `marker` was written."""
    command = shlex.join(["fedgen", "resume", str(marker.parent), *options])
    try:
        yield
    except KeyboardInterrupt:
        if marker.exists():
            print(f"\nInterrupted. To continue: {command}", file=sys.stderr)
        raise
    except ResumableError as error:
        if marker.exists():
            raise ResumableError(f"{error}\nOnce that is fixed: {command}") from None
        raise
