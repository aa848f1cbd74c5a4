"""Define the `fedgen deploy` commands. Each imports what it needs, so that help is instant."""

import shlex
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from fedgen_app.cli.options import ConfigArgument, FromOption, OutOption, SetOption, read_settings
from fedgen_app.common.errors import resumable
from fedgen_app.common.formatting import join_limited, print_lines

app = typer.Typer(
    help="Run on a real SuperLink and SuperNodes, each with its own files.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

ServerArgument = Annotated[
    Path, typer.Argument(metavar="DIR", help="The server's folder, or the one above it.")
]
NewFolderOption = Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")]


@app.command()
def init(
    config: ConfigArgument = "watch",
    assignments: SetOption = None,
    out: NewFolderOption = Path("deployment"),
    host: Annotated[
        str, typer.Option(help="The name or address by which nodes reach the server.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port that they reach.")] = 9092,
    client: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A site. May be repeated. [default: the config's]"),
    ] = None,
    unseen: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A site that only tests.")
    ] = None,
) -> None:
    """Write a ready folder for the server and for each site."""
    from fedgen_app.config.compatibility import reads_single_updates
    from fedgen_app.deploy.scaffold import create

    settings = read_settings(config, assignments)
    manifest = create(out, settings, host, port, client or [], unseen or []).read()
    sites = [f"{node.client} (unseen)" if node.unseen else node.client for node in manifest.nodes]
    print_lines(
        f"Wrote {out}, for a server at {manifest.address} and {join_limited(sites, 12, '; ')}.",
        "  server/      goes to the server",
        "  nodes/NAME/  goes to that site alone, which puts its files in data/",
        "  authority/   signed the server's certificate. Keep it off both.",
        f"Each has a README.txt. First: {shlex.join(['fedgen', 'deploy', 'try', str(out)])}",
    )
    if why := reads_single_updates(settings):
        print_lines(f"Note: {why}, so each site must set release-updates = true in its node.toml.")
    if host == "127.0.0.1":
        print_lines("Note: only this machine can reach that address. For real sites, give --host.")


@app.command()
def add(
    folder: ServerArgument,
    client: Annotated[str, typer.Argument(metavar="NAME", help="The new site.")],
    unseen: Annotated[bool, typer.Option("--unseen", help="It only tests.")] = False,
) -> None:
    """Write a folder for one more site, which may join a run under way."""
    from fedgen_app.deploy.scaffold import add_node
    from fedgen_app.deploy.server_folder import ServerFolder

    server = ServerFolder.existing(folder)
    written = add_node(server, client, unseen)
    print_lines(f"Wrote {written}, and listed its key in {server.manifest}")


@app.command("try")
def try_(
    target: Annotated[
        str, typer.Argument(metavar="[DIR | CONFIG]", help="A deployment, a YAML file or a preset.")
    ] = "watch",
    assignments: SetOption = None,
    out: OutOption = None,
) -> None:
    """Bring a deployment up on loopback, run it, and take it down."""
    from fedgen_app.deploy.scaffold import create
    from fedgen_app.deploy.server_folder import ServerFolder
    from fedgen_app.deploy.trial import run_trial
    from fedgen_app.server.request import RunRequest

    with tempfile.TemporaryDirectory() as scratch:
        if Path(target).is_dir():
            server = ServerFolder.existing(Path(target))
            settings = read_settings(str(server.config), assignments)
        else:
            settings = read_settings(target, assignments)
            server = create(Path(scratch), settings)
        run_trial(RunRequest.fresh(server.read().apply_to(settings), out), server)


@app.command()
def serve(folder: ServerArgument) -> None:
    """Run the SuperLink, behind a gate that forwards only nodes' requests."""
    from fedgen_app.deploy import server
    from fedgen_app.deploy.server_folder import ServerFolder

    server.serve(ServerFolder.existing(folder))


@app.command()
def run(
    folder: ServerArgument,
    config: Annotated[
        str | None, typer.Argument(help="A YAML file. [default: the server's config.yaml]")
    ] = None,
    assignments: SetOption = None,
    out: OutOption = None,
    earlier: FromOption = None,
) -> None:
    """Train on the deployment. Run this on the server, while that is up."""
    from fedgen_app.deploy.server_folder import ServerFolder
    from fedgen_app.deploy.submit import submit
    from fedgen_app.results.folder import RunFolder
    from fedgen_app.server.request import RunRequest

    server = ServerFolder.existing(folder)
    settings = server.read().apply_to(
        read_settings(config or str(server.config), assignments, earlier)
    )
    request = RunRequest(settings, RunFolder.new(out, settings.strategy, server.runs))
    with resumable(request.folder.config, *server.resume_options(request.folder.path)):
        submit(request, server)


@app.command()
def status(folder: ServerArgument) -> None:
    """Show each site's last contact, each run's round, and what it is waiting for."""
    from fedgen_app.deploy.server_folder import ServerFolder
    from fedgen_app.deploy.status import status_lines

    lines, is_up = status_lines(ServerFolder.existing(folder))
    print_lines(*lines)
    if not is_up:
        raise typer.Exit(1)


@app.command()
def stop(folder: ServerArgument) -> None:
    """Stop the runs under way, which otherwise resume by themselves."""
    from fedgen_app.deploy.server_folder import ServerFolder
    from fedgen_app.deploy.upkeep import stop_runs

    server = ServerFolder.existing(folder)
    commands = [["fedgen", "resume", str(e), *server.resume_options(e)] for e in stop_runs(server)]
    lines = [f"Stopped. To continue: {shlex.join(each)}" for each in commands]
    print_lines(*lines or ["No run is under way."])


@app.command()
def remove(
    folder: ServerArgument,
    client: Annotated[str, typer.Argument(metavar="NAME", help="The site.")],
) -> None:
    """Revoke a site's key, and wait for that site no more."""
    from fedgen_app.deploy.server_folder import ServerFolder
    from fedgen_app.deploy.upkeep import remove_node

    name = remove_node(ServerFolder.existing(folder), client)
    print_lines(f"Removed {name}. A running server revokes its key within seconds.")


@app.command()
def renew(
    folder: ServerArgument,
    authority: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder with ca.key. [default: beside the server's]"),
    ] = None,
) -> None:
    """Renew the certificates for ten years. The sites' keys stay as they are."""
    from fedgen_app.deploy.server_folder import ServerFolder
    from fedgen_app.deploy.upkeep import renew_certificates

    print_lines(*renew_certificates(ServerFolder.existing(folder), authority))
