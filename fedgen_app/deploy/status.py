"""Describe a deployment as it is now: the server, each site, and the runs under way."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import format_table
from fedgen_app.deploy.keys import expiry_of
from fedgen_app.deploy.pending import PendingRun
from fedgen_app.deploy.server_folder import ServerFolder
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.folder import RunFolder
from fedgen_app.transport.registry import KEY_NAME_PREFIX

RENEW_WITHIN = timedelta(days=90)


def status_lines(server: ServerFolder) -> tuple[list[str], bool]:
    """Return the lines, and whether the server is up."""
    manifest, expiry = server.read(), expiry_of(server.certificate, server.authority)
    renew = " Run 'fedgen deploy renew'." if expiry - datetime.now(UTC) < RENEW_WITHIN else ""
    certificates = f"Its certificates last until {expiry:%Y-%m-%d}.{renew}"
    runs = [line for each in PendingRun.listed(server) for line in _run_lines(each.folder)]
    runs = runs or ["No run is under way."]
    try:
        nodes = {each.name: each for each in server.control().nodes()}
    except httpx.HTTPError:
        down = f"The server is not running here. Start it with {server.script}"
        return [down, certificates, *runs], False
    rows = [["Site", "State", "Last contact"]]
    for listed in manifest.nodes:
        node = nodes.get(KEY_NAME_PREFIX + listed.client)
        state = "key refused" if not node else "online" if node.is_online else "offline"
        contact = f"{_since(node.last_contact)} ago" if node and node.last_contact else "never"
        rows.append([listed.client, state, contact])
    up = f"The server is up, at {manifest.address}. {certificates}"
    return [up, *format_table(rows), *runs], True


def _run_lines(folder: RunFolder) -> Iterator[str]:
    stage = "before round 1"
    with suppress(FedGenError):
        if folder.checkpoint.exists():
            progress = Checkpoint.read(folder.checkpoint)
            done, ago = len(progress.seconds), _since(folder.checkpoint.stat().st_mtime)
            stage = f"past its {done} global rounds" if progress.outcome else f"in round {done + 1}"
            stage += f", and last saved {ago} ago"
    yield f"Run {folder.path.name} is {stage}."
    with suppress(OSError):
        waited, what = _since(folder.waiting.stat().st_mtime), folder.waiting.read_text("utf-8")
        yield f"  It has waited {waited} {what}."


def _since(moment: float) -> str:
    seconds = max(time.time() - moment, 0)
    units = {"days": 86_400, "hours": 3600, "minutes": 60}
    unit = next((name for name in units if seconds >= 2 * units[name]), "s")
    return f"{seconds // units.get(unit, 1):.0f} {unit}"
