"""Declare and read the arguments that several `fedgen` commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fedgen_app.config.settings import Settings

ConfigArgument = Annotated[str, typer.Argument(help="A YAML file, or a preset's name.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]
OutOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A new or empty folder. [default: a new one in runs/]"),
]
FromOption = Annotated[
    Path | None,
    typer.Option("--from", metavar="DIR", help="Start from that run's model, encoding and masks."),
]


def read_settings(
    config: str, assignments: list[str] | None, earlier: Path | None = None
) -> "Settings":
    """Load a config, and apply the `--set` assignments to it."""
    from fedgen_app.config.sources import load_settings, parse_assignments

    return load_settings(
        config, parse_assignments(assignments) | ({"from": earlier} if earlier else {})
    )
