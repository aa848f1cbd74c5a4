"""Remove a site, renew the certificates, and stop the runs of a deployment."""

import re
import tomllib
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx

from fedgen_app.common.errors import FedGenError, suggest, wrap_errors
from fedgen_app.common.normalize import name_key
from fedgen_app.deploy.keys import expiry_of, load_authority, make_certificates
from fedgen_app.deploy.pending import PendingRun
from fedgen_app.deploy.scaffold import node_folder
from fedgen_app.deploy.server_folder import LOOPBACK, Manifest, ServerFolder
from fedgen_app.results.folder import write_atomic

ENTRY = re.compile(r"(?m)^(?=[ \t]*\[\[\s*nodes\s*\]\])")


def remove_node(server: ServerFolder, client: str) -> str:
    """Delete the site's entry, and return its name. The operator's other comments stay."""
    names = {name_key(each.client): each.client for each in server.read().nodes}
    if not (name := names.get(name_key(client))):
        raise FedGenError(
            f"The deployment has no node '{client}'. {suggest(client, names.values())}"
        )
    header, *entries = ENTRY.split(server.manifest.read_text(encoding="utf-8-sig"))
    kept = [each for each in entries if tomllib.loads(each)["nodes"][0]["client"] != name]
    if len(kept) == len(entries):
        raise FedGenError(f"{name} has no [[nodes]] entry of its own. Edit {server.manifest}")
    text = "".join([header, *kept])
    Manifest.parse(tomllib.loads(text), server.manifest)
    write_atomic(server.manifest, text.encode())
    return name


def renew_certificates(server: ServerFolder, authority: Path | None) -> list[str]:
    """Sign both certificates anew, under the same authority, so that the sites go on trusting."""
    key = (authority or server.path.with_name("authority")) / "ca.key"
    if not key.is_file():
        raise FedGenError(f"There is no {key}. Name the authority's folder with --authority.")
    server.require(server.authority)
    manifest, before = server.read(), expiry_of(server.authority)
    hosts = [*dict.fromkeys([manifest.host, LOOPBACK])]
    with wrap_errors(f"{key} is not the key of {server.authority}"):
        (trusted, _), (certificate, secret) = make_certificates(
            hosts, load_authority(key, server.authority)
        )
    nodes = (node_folder(server, each) / "ca.crt" for each in manifest.nodes)
    copies = [each for each in (key.with_name("ca.crt"), *nodes) if each.is_file()]
    # The certificate comes last, since a running server restarts when that changes.
    files = {**dict.fromkeys([*copies, server.authority], trusted), server.key: secret}
    for file, text in (files | {server.certificate: certificate}).items():
        write_atomic(file, text.encode(), mode=0o600)
    when = f"before {before:%Y-%m-%d}" if before > datetime.now(UTC) else "now"
    return [
        f"The certificates now last until {expiry_of(server.certificate):%Y-%m-%d}. A running "
        "server takes them up by itself.",
        f"Each site replaces its ca.crt by {server.authority} {when}.",
    ]


def stop_runs(server: ServerFolder) -> list[Path]:
    """Stop every run, so that none resumes by itself, and return their folders."""
    runs = PendingRun.listed(server)
    for each in runs:
        each.remove()
    with suppress(httpx.HTTPError):  # if the server is down, so are its runs
        for run in (control := server.control()).unfinished():
            control.stop(run)
    return [each.folder.path for each in runs]
