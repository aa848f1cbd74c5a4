"""Define the `fedgen` commands. Each imports what it needs, so that help is instant."""

import atexit
import gc
import io
import json
import shlex
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TextIO

import typer
import typer.core

from fedgen_app.cli import deploy, site
from fedgen_app.cli.options import ConfigArgument, FromOption, OutOption, SetOption, read_settings
from fedgen_app.common.errors import FedGenError, resumable
from fedgen_app.common.formatting import escape_controls, print_lines, warn
from fedgen_app.common.threads import shorten_spin_waits

app = typer.Typer(
    help="Federated models that keep working at sites they never saw.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(deploy.app, name="deploy")
app.add_typer(site.app, name="site")


class Engine(StrEnum):
    LOCAL = "local"
    RAY = "ray"


FolderArgument = Annotated[Path, typer.Argument(metavar="DIR", help="The run's folder.")]
FileArgument = Annotated[str, typer.Argument(help="In any format that training reads.")]
ClientOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A site, for its personal model, renames and units."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
EngineOption = Annotated[
    Engine, typer.Option(help="'local' runs in this process; 'ray' goes through 'flwr run'.")
]
NodesOption = Annotated[
    int | None,
    typer.Option(min=1, help="Nodes that share the clients. [default: 1 if local, 2 on Ray]"),
]
JobsOption = Annotated[int, typer.Option(min=1, help="Runs of a comparison at once.")]
GpuShareOption = Annotated[
    float,
    typer.Option(metavar="SHARE", show_default=False, help="Share of a GPU for each Ray worker."),
]


@app.command()
def run(
    config: Annotated[
        str | None,
        typer.Argument(help="A YAML file, or a preset. [default: that of --from, or else watch]"),
    ] = None,
    assignments: SetOption = None,
    out: OutOption = None,
    earlier: FromOption = None,
    engine: EngineOption = Engine.LOCAL,
    nodes: NodesOption = None,
    gpu_share: GpuShareOption = 0,
) -> None:
    """Train a model, and test it at sites it never saw."""
    from fedgen_app.cli.progress_bar import progress_bar
    from fedgen_app.engines.launch import launch
    from fedgen_app.results.folder import RunFolder
    from fedgen_app.server.request import RunRequest

    config = config or (str(RunFolder.existing(earlier).config) if earlier else "watch")
    request = RunRequest.fresh(read_settings(config, assignments, earlier), out)
    with resumable(request.folder.config), progress_bar():
        launch(request, engine, nodes, gpu_share)


@app.command()
def demo(out: OutOption = None) -> None:
    """Go from real sites' files to a report, an explanation and an adapted model."""
    from fedgen_app.cli.demo import run_demo

    run_demo(out, lambda arguments: app(arguments, standalone_mode=False))


@app.command()
def compare(
    config: ConfigArgument = "watch",
    strategies: Annotated[
        str,
        typer.Option(metavar="A,B", help="Any strategies, or oracle, fedgen-paper, fedgen-mask."),
    ] = "fedavg,fedgen",
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Runs of each.")] = 3,
    sweep: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Try each value of a setting. May be repeated."),
    ] = None,
    leave_one_site_out: Annotated[
        bool, typer.Option("--leave-one-site-out", help="Test at each training site in turn.")
    ] = False,
    assignments: SetOption = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A new folder, or an earlier one whose runs to reuse."),
    ] = None,
    jobs: JobsOption = 1,
) -> None:
    """Run several strategies over several seeds, and make a table and a report."""
    from fedgen_app.comparison import command, plan
    from fedgen_app.config.sources import parse_assignments

    names = [name.strip() for name in strategies.split(",") if name.strip()]
    overrides = parse_assignments(assignments)
    trials = plan.plan_trials(config, overrides, names, seeds, plan.parse_sweep(sweep or []))
    command.compare(trials, out, jobs, leave_one_site_out)


@app.command()
def resume(
    folder: FolderArgument,
    engine: EngineOption = Engine.LOCAL,
    nodes: NodesOption = None,
    gpu_share: GpuShareOption = 0,
    deployment: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The server's folder, if the run is not in its runs/."),
    ] = None,
    jobs: JobsOption = 1,
) -> None:
    """Continue an interrupted run from its last completed round, or a comparison."""
    from fedgen_app.cli.progress_bar import progress_bar
    from fedgen_app.comparison.folder import ComparisonFolder
    from fedgen_app.deploy.server_folder import MANIFEST, ServerFolder
    from fedgen_app.deploy.submit import submit
    from fedgen_app.engines.launch import launch
    from fedgen_app.server.request import RunRequest

    if (comparison := ComparisonFolder(folder)).plan.is_file():
        if engine != Engine.LOCAL or nodes or gpu_share or deployment:
            raise FedGenError("A comparison runs on this machine, and takes no option but --jobs.")
        from fedgen_app.comparison import command

        command.compare(comparison.read_plan(), folder, jobs)
        return
    if (folder / MANIFEST).exists():
        raise FedGenError(f"{folder} is a server's folder. Name one of the runs in its runs/.")
    request = RunRequest.resumed(folder)
    path = request.folder.path
    server = ServerFolder.existing(deployment) if deployment else ServerFolder.containing(path)
    options = server.resume_options(path) if server else []
    with resumable(request.folder.config, *options):
        if server:
            submit(request, server)
        else:
            with progress_bar():
                launch(request, engine, nodes, gpu_share)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's or comparison's folder.")],
) -> None:
    """Rewrite report.html from the files in a folder."""
    from fedgen_app.comparison.folder import ComparisonFolder
    from fedgen_app.comparison.page import write_reports
    from fedgen_app.report.run_page import write_report
    from fedgen_app.results.folder import RunFolder

    if (comparison := ComparisonFolder(folder)).plan.is_file():
        write_reports(comparison, overwrite=True)
    else:
        write_report(RunFolder.existing(folder))
    print_lines(f"Report: {comparison.report}")


@app.command()
def init(
    files: Annotated[list[str], typer.Argument(help="The sites' files, or a pattern in quotes.")],
    label: Annotated[
        str | None, typer.Option(help="The column to predict. [default: a guess]")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file. [default: standard output]")
    ] = None,
) -> None:
    """Draft a commented config for your files."""
    from fedgen_app.cli.draft import draft_config

    if out and out.exists():
        raise FedGenError(f"{out} exists. Name a new file, so that nothing is lost.")
    text = draft_config(files, label, out.parent if out else Path())
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(text, encoding="utf-8")
        print_lines(f"Wrote {out}. Read it, then run: {shlex.join(['fedgen', 'check', str(out)])}")
    else:
        _utf8_output().write(text)


@app.command()
def check(
    config: ConfigArgument = "watch",
    assignments: SetOption = None,
    show_all: Annotated[bool, typer.Option("--all", help="Show every site and column.")] = False,
) -> None:
    """Show how the data is read, site by site, without training."""
    from fedgen_app.cli.check import report

    for line in report(read_settings(config, assignments), show_all):
        print_lines(line)


@app.command()
def audit(
    config: ConfigArgument = "watch",
    assignments: SetOption = None,
    show_all: Annotated[bool, typer.Option("--all", help="Explain every feature.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Find which features are shortcuts or leaks, without training."""
    from fedgen_app.audit import console
    from fedgen_app.audit.advice import undecided
    from fedgen_app.audit.reasons import LEAK
    from fedgen_app.config.notes import leak_advice
    from fedgen_app.engines.audit import audit_locally
    from fedgen_app.results import folder

    report = audit_locally(settings := read_settings(config, assignments))
    if as_json:
        _utf8_output().write(folder.as_json(report))
    else:
        print_lines(*console.full_lines(report, show_all))
        if leaks := undecided(report["features"], LEAK):
            print_lines("", *leak_advice(settings, leaks))


@app.command()
def predict(
    folder: FolderArgument,
    file: FileArgument,
    client: ClientOption = None,
    assignments: SetOption = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each feature's contribution.")
    ] = False,
) -> None:
    """Apply a run's model to a file, and print CSV."""
    from fedgen_app.config.sources import parse_assignments
    from fedgen_app.inference.csv_text import write_csv
    from fedgen_app.inference.model import Model, predicted_columns

    model, overrides = Model(folder, warn), parse_assignments(assignments)
    write_csv(predicted_columns(model, file, client, overrides, explain), _utf8_output())


@app.command()
def evaluate(
    folder: FolderArgument,
    file: FileArgument,
    client: ClientOption = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a run's model on a new site's labelled file."""
    from fedgen_app.config.sources import parse_assignments
    from fedgen_app.inference.model import Model, score_lines

    model = Model(folder, warn)
    scores = model.evaluate(file, client, parse_assignments(assignments))
    print_lines(*([json.dumps(scores, indent=2)] if as_json else score_lines(model, scores)))


@app.command()
def adapt(
    folder: FolderArgument,
    file: Annotated[
        str, typer.Argument(help="The new site's rows. Labels are used if it has any.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the adapted model.")],
    client: Annotated[
        str | None, typer.Option(metavar="NAME", help="A site, for its renames and units.")
    ] = None,
    assignments: SetOption = None,
) -> None:
    """Adapt a model to a new site's own rows, with or without labels. Nothing is sent."""
    from fedgen_app.config.sources import parse_assignments
    from fedgen_app.inference.model import Model, adaptation_lines

    adapted = Model(folder, warn).adapt(file, out, client, parse_assignments(assignments))
    print_lines(*adaptation_lines(adapted))


@app.command()
def export(
    folder: FolderArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="[default: DIR/model.onnx]")
    ] = None,
    client: ClientOption = None,
    raw_columns: Annotated[
        bool,
        typer.Option("--raw-columns", help="Take one input per column, as your files have it."),
    ] = False,
    rows: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Rows that spell out a private model's categories."),
    ] = None,
) -> None:
    """Write a run's model as ONNX, checked against onnxruntime."""
    from fedgen_app.inference.model import Model

    file = Model(folder, warn).export(out, client, raw_columns, rows)
    print_lines(f"Wrote {file}. onnxruntime gives the same predictions.")


def _utf8_output() -> TextIO:
    """Return standard output in UTF-8, since data must not depend on the terminal's encoding."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    return sys.stdout


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show
    typer.core.HAS_RICH = False  # or its plain help has a backslash before every bracket
    atexit.register(gc.freeze)  # or searching all of torch for cycles delays the exit
    shorten_spin_waits()
    try:
        app()
    except (FedGenError, OSError) as error:
        sys.exit(escape_controls(f"Error: {error}"))
