"""Errors that a user can mend, shown as a message and never as a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from traceback import extract_tb


class FedGenError(Exception):
    """The message names the cause and the fix."""


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """The choice that `name` most plausibly misspells."""
    by_folded = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(name.lower().replace("_", "-"), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence or two offering the nearest choice, then all of them."""
    choices = list(choices)
    match = nearest(name, choices)
    listing = f"Choose from: {', '.join(choices)}."
    return f"Did you mean '{match}'? {listing}" if match else listing


def describe(error: BaseException) -> str:
    """One line on any exception. A foreign one gets its type and last place outside a library."""
    if isinstance(error, FedGenError):
        return str(error)
    places = [
        f" ({frame.filename}, line {frame.lineno})"
        for frame in extract_tb(error.__traceback__)
        if "site-packages" not in frame.filename and not frame.filename.startswith("<")
    ]
    return f"{type(error).__name__}: {error}{places[-1] if places else ''}"


@contextmanager
def blaming(context: str) -> Iterator[None]:
    """Turn a failure of code that the user brought into a message that opens with `context`."""
    try:
        yield
    except FedGenError:
        raise
    except Exception as error:
        raise FedGenError(f"{context}: {describe(error)}") from error
