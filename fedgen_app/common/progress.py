"""Report how far a run is, to whatever displays it. Without a display, only rounds are printed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fedgen_app.common.formatting import print_lines


class Step(NamedTuple):
    text: str
    done: int = 0
    total: int | None = None
    is_logged: bool = False  # printed as a line, where there is no display


Display = Callable[[Step], None]

_displays: list[Display] = []  # shared by all threads, since Flower gives a ServerApp its own


def show_step(step: Step) -> None:
    if _displays:
        _displays[-1](step)
    elif step.is_logged:
        print_lines(step.text)


@contextmanager
def displayed_by(display: Display) -> Iterator[None]:
    _displays.append(display)
    try:
        yield
    finally:
        _displays.pop()
