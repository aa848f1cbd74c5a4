"""What the `fedgen` commands share."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from fedgen_app.common.errors import ResumableError

ConfigArgument = Annotated[str, typer.Argument(help="A YAML file, or a preset's name.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]
OutOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A new or empty folder. [default: a new one in runs/]"),
]


@contextmanager
def resumable(start: Path, *options: str) -> Iterator[None]:
    """Say how to go on, if the work stops once the file `start` is in its folder."""
    command = shlex.join(["fedgen", "resume", str(start.parent), *options])
    try:
        yield
    except KeyboardInterrupt:
        if start.exists():
            print(f"\nInterrupted. To continue: {command}", file=sys.stderr)
        raise
    except ResumableError as error:
        if start.exists():
            raise ResumableError(f"{error}\nOnce that is mended: {command}") from None
        raise
