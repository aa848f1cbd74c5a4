"""What the `fedgen` commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigArgument = Annotated[str, typer.Argument(help="A YAML file, or a preset's name.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]
OutOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A new or empty folder. [default: a new one in runs/]"),
]
