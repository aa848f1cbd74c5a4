"""The `fedgen` command. Each command imports what it needs, so that help is instant."""

import shlex
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedgen_app.errors import FedGenError

if TYPE_CHECKING:
    from fedgen_app.config.run_config import RunRequest

app = typer.Typer(
    help="Federated models that keep working at sites they never saw.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Engine(StrEnum):
    LOCAL = "local"
    RAY = "ray"


EngineOption = Annotated[
    Engine, typer.Option(help="'local' runs in this process; 'ray' goes through 'flwr run'.")
]
NodesOption = Annotated[
    int | None,
    typer.Option(min=1, help="Nodes that share the clients. [default: 1 if local, 2 on Ray]"),
]


@app.command()
def run(
    config: Annotated[str, typer.Argument(help="A YAML file, or a preset's name.")] = "watch",
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A new or empty folder. [default: a new one in runs/]"),
    ] = None,
    engine: EngineOption = Engine.LOCAL,
    nodes: NodesOption = None,
) -> None:
    """Train a model, and test it at sites it never saw."""
    from fedgen_app.config.run_config import RunRequest
    from fedgen_app.config.sources import load_settings, parse_assignments

    settings = load_settings(config, parse_assignments(assignments or []))
    _carry_out(RunRequest.fresh(settings, out), engine, nodes)


@app.command()
def resume(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run's folder.")],
    engine: EngineOption = Engine.LOCAL,
    nodes: NodesOption = None,
) -> None:
    """Continue an interrupted run from its last completed round."""
    from fedgen_app.config.run_config import RunRequest

    _carry_out(RunRequest.resumed(folder), engine, nodes)


def _carry_out(request: "RunRequest", engine: Engine, nodes: int | None) -> None:
    from fedgen_app.engines.preflight import check_before_start

    check_before_start(request.settings)
    try:
        if engine is Engine.LOCAL:
            from fedgen_app.engines.local import run_locally

            run_locally(request, nodes or 1)
        else:
            from fedgen_app.engines.simulation import run_on_ray

            run_on_ray(request, nodes or 2)
    except KeyboardInterrupt:
        if request.folder.config.exists():
            command = shlex.join(["fedgen", "resume", str(request.folder.path)])
            print(f"\nInterrupted. To continue: {command}", file=sys.stderr)
        raise


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        app()
    except (FedGenError, OSError) as error:
        sys.exit(f"Error: {error}")
