"""What the `fedgen` commands share."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedgen_app.errors import Interruption

if TYPE_CHECKING:
    from fedgen_app.deploy.server_folder import ServerFolder
    from fedgen_app.results.folder import RunFolder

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
def resumable(folder: "RunFolder", server: "ServerFolder | None" = None) -> Iterator[None]:
    """Say how to go on, if the run stops and can."""
    command = ["fedgen", "resume", str(folder.path)]
    if server and folder.path.parent != server.runs:
        command += ["--deployment", str(server.path)]
    try:
        yield
    except KeyboardInterrupt:
        if folder.config.exists():
            print(f"\nInterrupted. To continue: {shlex.join(command)}", file=sys.stderr)
        raise
    except Interruption as error:
        if folder.config.exists():
            raise Interruption(f"{error}\nOnce that is mended: {shlex.join(command)}") from None
        raise
