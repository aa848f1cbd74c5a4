"""Define the `fedgen site` commands, which a site's `site.sh` runs for its owner."""

from pathlib import Path
from typing import Annotated

import typer

from fedgen_app.cli.options import SetOption, read_settings
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import print_lines

app = typer.Typer(
    help="At a site: see what leaves it, and choose its code and its peers.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

FolderOption = Annotated[
    Path, typer.Option(metavar="DIR", envvar="FEDGEN_SITE", help="The site's folder.")
]


@app.command()
def log(
    folder: FolderOption = Path(),
    show_all: Annotated[bool, typer.Option("--all", help="List every reply.")] = False,
) -> None:
    """Show what this site has sent, and how it was protected."""
    from fedgen_app.deploy.site_folder import SiteFolder
    from fedgen_app.deploy.site_reports import log_lines

    print_lines(*log_lines(SiteFolder(folder), show_all))


@app.command()
def preview(
    config: Annotated[str, typer.Argument(help="The run's YAML file, from the server's operator.")],
    assignments: SetOption = None,
    folder: FolderOption = Path(),
) -> None:
    """Show what a run with this config would make this site send. Nothing is sent."""
    from fedgen_app.deploy.preview import preview_lines
    from fedgen_app.deploy.site_folder import SiteFolder

    print_lines(*preview_lines(SiteFolder(folder), read_settings(config, assignments)))


@app.command()
def peers(
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=KEY", help="Trust a site's identity key. May be repeated."),
    ] = None,
    folder: FolderOption = Path(),
) -> None:
    """Show this site's identity key and its peers', to compare with theirs."""
    from fedgen_app.deploy.site_folder import SiteFolder
    from fedgen_app.deploy.site_reports import peer_lines

    site = SiteFolder(folder)
    site.accept(accept or [])
    print_lines(*peer_lines(site))


@app.command()
def approve(
    file: Annotated[
        Path | None,
        typer.Argument(help="A .fab, a wheel or a run's YAML config. [default: the last refused]"),
    ] = None,
    digest: Annotated[
        str | None, typer.Option("--hash", metavar="HASH", help="Approve it without asking.")
    ] = None,
    folder: FolderOption = Path(),
) -> None:
    """Show how new code or data settings differ from the approved ones, and approve them."""
    from fedgen_app.deploy.site_folder import SiteFolder

    site = SiteFolder(folder)
    if not (upgrade := site.upgrade(file, digest)):
        print_lines(f"The approved code is {site.approved.hash}. Nothing else is waiting.")
        return
    kind, old, new = upgrade[:3]
    print_lines(*new.changes_from(old), "", f"Approved: {old.hash}", f"New:      {new.hash}")
    if kind == "code":
        new.check_approvable()
    if digest not in (None, new.hash):
        raise FedGenError("That is not the hash that you gave, so nothing is approved.")
    if digest or typer.confirm(f"This site's data would be read with the new {kind}. Approve?"):
        upgrade.approve()
        print_lines("Approved. A running node takes it up within seconds.")
