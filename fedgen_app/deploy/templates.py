"""Write the parties' scripts, systemd units and notes. Only validated text is put into them."""

import json

import tomli_w

from fedgen_app.node.config import NodeConfig

HOME = "/opt/fedgen"
APPROVED_CONFIG = "app/config.yaml"

_SCRIPT = """\
#!/bin/sh
# {purpose}
set -eu
cd "$(dirname "$0")"
umask 077
export PATH="$PWD/.venv/bin:$PATH"
export FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
export no_proxy="127.0.0.1,${{no_proxy:-${{NO_PROXY:-}}}}"
{command}
"""

_NODE_COMMAND = """\
export FLWR_HOME="${{FEDGEN_FLOWER_HOME:-$PWD/state/flower}}"
export PYTHONPATH="$PWD/app/$(cat app/approved)${{PYTHONPATH:+:$PYTHONPATH}}"
exec python3 -P -m fedgen_app.launcher.supernode --superlink '{address}' \\
  --root-certificates ca.crt --auth-supernode-private-key node.key --node-config node.toml \\
  --host 127.0.0.1 --port {port} "$@\""""

_SITE_SCRIPT = """\
#!/bin/sh
# For this site's owner: ./site.sh log, preview CONFIG, peers or approve.
set -eu
FEDGEN_SITE="$(cd "$(dirname "$0")" && pwd)"
umask 077
export FEDGEN_SITE PATH="$FEDGEN_SITE/.venv/bin:$PATH"
export PYTHONPATH="$FEDGEN_SITE/app/$(cat "$FEDGEN_SITE/app/approved")"
exec python3 -P -m fedgen_app.cli site "$@"
"""

_UNIT = """\
[Unit]
Description=fedgen {folder}
Wants=network-online.target
After=network-online.target
# A full disk or a wrong clock may pass, so never stop trying.
StartLimitIntervalSec=0

[Service]
User=fedgen
ExecStart={home}/{folder}/start.sh
Restart=always
RestartSec=10
# It can write only here, and so cannot approve code itself. It sees no home folder.
ProtectSystem=strict
ReadWritePaths={writable}
ProtectHome=yes
# For pretrained models and hosted data sets, which would otherwise go to a home folder.
Environment=XDG_CACHE_HOME={home}/{folder}/state/downloads
PrivateTmp=yes
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target
"""

_SERVICE_STEPS = """\
To have it restarted after a crash or a reboot, put this folder at {home}/{folder} before
you make .venv. Then, as root:

  useradd --system fedgen
  chown -R fedgen {home}/{folder}
  cp {home}/{folder}/{unit} /etc/systemd/system/
  systemctl enable --now {unit}
"""

_NODE_NOTES = """\
This folder makes a device one site of a federation. node.key lets it connect.

It runs only the code in app/, whatever a run brings, and sends only what node.toml allows.
It makes its own identity key in state/, where it also keeps its send log and its spent privacy
budget. Keep that folder. As the account that runs the node:

  ./site.sh preview CONFIG    what a run of the server's config.yaml would make this site send
  ./site.sh log               what it has sent
  ./site.sh peers             the sites' identity keys, to compare with theirs
  ./site.sh approve           inspect and approve an upgrade, or other data settings

1. Put the site's files in data/, or name them in node.toml. The rest of it is your policy.
2. With Python 3.11 or newer, install the packages. On a PC without a GPU, first install the CPU
   build of torch, as its makers describe: the usual one is several gigabytes.

  python3 -m venv .venv
  .venv/bin/pip install -r requirements.txt

3. Run ./start.sh. It connects to {address}, and listens only on loopback.

"""

_SERVER_NOTES = """\
This folder runs the server of a federation. server.key is its secret.

Open port {port} to the sites. It passes on only what nodes send. The control port answers only
the account that runs start.sh.

1. With Python 3.11 or newer, install fedgen. SOURCE is its wheel file, or its source folder.
   start.sh also finds one on PATH, but the service below sees none that lies in a home folder.

  python3 -m venv .venv
  .venv/bin/pip install SOURCE

2. Run ./start.sh. The nodes in deployment.toml may connect, and it follows your edits to that list.
3. In this folder, as the account that runs start.sh:

  .venv/bin/fedgen deploy run .        trains as config.yaml says, into runs/
  .venv/bin/fedgen deploy status .     shows the sites, the round and what it waits for
  .venv/bin/fedgen deploy stop .       stops it, as it otherwise resumes by itself

"""

_NODE_CONFIG_HEADING = """\
# This site's policy. A run can ask for more protection than this, and never for less.
# Paths start from this folder. Restart the node after a change.
"""

_BUDGET_EXAMPLE = """\
# With a budget, the site joins only runs under differential privacy, until together they have
# spent it. With a group, each run must protect whole people, as that column names them.
# epsilon = 3.0
# delta = 0.00001
# group = "patient"
"""

_NODE_CONFIG_COMMENTS = {
    "client": "The client's name. The server accepts node.key for this name alone.",
    "data": "Its files: a file, a folder or a pattern on each line. No run can name others.",
    "unseen": "With true, no run can train on these rows. They only test.",
    "state-dir": "For encoded rows and personal models.",
    "allow": "Modules, .py files and pretrained models that a run may load, one a line.",
    "approved-config": "A run must choose rows as this config does: by its filter, skip-rows,\n"
    "# header, sheet and encoding. With a budget or a group, all its data settings count.",
    "min-rows": "With fewer training rows than this, the site sits a run out.",
    "min-cell": "No category is named, and no mean or score sent, for fewer rows or people.",
    "min-sites": "No sum that this site is in is unmasked over fewer sites. Of two, each can\n"
    "# work out the other's part.",
    "release-updates": "With true, the server may read this site's own updates, without secure\n"
    "# aggregation. Robust aggregation and strategies by import path need that.",
    "release-checks": "Rounded statistics and keyed hashes, to find other units and shared people.",
    "release-audit": "Means, histograms and hit counts by class, which the audit compares.",
    "release-words": "A common word of a text, if the audit masks it. With false it goes unnamed.",
    "release-scores": "This site's own test scores. With false, they count only in a sum.",
    "release-models": "Its personal model, encrypted for the sites that review it.",
    "review": "Whether to score other sites' personal models on these rows.",
    "share-scores": "Whether the scores of personal models may reach the report.",
}


def server_files(port: int) -> dict[str, str]:
    """Return the server's start script, systemd unit and README, by file name."""
    purpose = "Starts the SuperLink, and the gate through which nodes reach it."
    script = _SCRIPT.format(purpose=purpose, command="exec fedgen deploy serve .")
    return _files("server", script, _SERVER_NOTES.format(port=port), writable=["state", "runs"])


def node_files(folder: str, address: str, port: int) -> dict[str, str]:
    """Return a node's start script, systemd unit and README, by file name."""
    command = _NODE_COMMAND.format(address=address, port=port)
    script = _SCRIPT.format(purpose="Starts this site's SuperNode.", command=command)
    files = _files(folder, script, _NODE_NOTES.format(address=address), writable=["state"])
    return files | {"site.sh": _SITE_SCRIPT}


def node_config(client: str, data: str, unseen: bool, allowed: list[str], code: list[str]) -> str:
    """Return `node.toml`, with a comment above each key. It allows no `code` of the operator's."""
    values = {"client": client, "data": data, "unseen": unseen, "state-dir": "state"}
    values |= {"allow": "\n".join(allowed), "review": True, "share-scores": False}
    values |= {"approved-config": APPROVED_CONFIG}
    values = NodeConfig(client=client, data=data).model_dump() | values
    comments = dict(_NODE_CONFIG_COMMENTS)
    for entry in code:
        comments["allow"] += f"\n# The run's model is {json.dumps(entry)}. Read it, then add it."
    keys = "".join(
        f"\n# {comment}\n{tomli_w.dumps({key: values[key]}, multiline_strings=key != 'client')}"
        for key, comment in comments.items()
    )
    return f"{_NODE_CONFIG_HEADING}{keys}\n{_BUDGET_EXAMPLE}"


def _files(folder: str, script: str, notes: str, writable: list[str]) -> dict[str, str]:
    unit, paths = f"fedgen-{folder}.service", [f"{HOME}/{folder}/{each}" for each in writable]
    return {
        "start.sh": script,
        unit: _UNIT.format(home=HOME, folder=folder, writable=" ".join(paths)),
        "README.txt": notes + _SERVICE_STEPS.format(home=HOME, folder=folder, unit=unit),
    }
