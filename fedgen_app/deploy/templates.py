"""Write the parties' scripts, systemd units and notes. Only validated text is put into them."""

import tomli_w

HOME = "/opt/fedgen"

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
exec flower-supernode --superlink '{address}' --root-certificates ca.crt \\
  --auth-supernode-private-key node.key --node-config node.toml \\
  --host 127.0.0.1 --port {port} "$@\""""

_UNIT = """\
[Unit]
Description=fedgen {folder}
Wants=network-online.target
After=network-online.target
# After a crash the server refuses a node for up to a minute, so never stop trying.
StartLimitIntervalSec=0

[Service]
User=fedgen
ExecStart={home}/{folder}/start.sh
Restart=always
RestartSec=10
# Runs bring their own code. It can write only here, and sees no home folder.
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
This folder makes a device one site of a federation. node.key is its secret.

Whoever may submit a run at the server runs code on this device, and can read all that the
account running start.sh can read. Give that account this site's data and nothing else.

1. Put the site's files in data/, or name them in node.toml. Read the rest of node.toml too.
2. With Python 3.11 or newer, install the packages. On a PC without a GPU, first install the CPU
   build of torch, as its makers describe: the usual one is several gigabytes.

  python3 -m venv .venv
  .venv/bin/pip install -r requirements.txt

3. Run ./start.sh. It connects to {address}, and listens only on loopback.

"""

_SERVER_NOTES = """\
This folder runs the server of a federation. server.key is its secret.

Open port {port} to the sites. It passes on only what nodes send. Every account on this machine
can submit a run at the control port, and so run code at every site: keep others off it.

1. With Python 3.11 or newer, install fedgen. SOURCE is its wheel file, or its source folder.
   start.sh also finds one on PATH, but the service below sees none that lies in a home folder.

  python3 -m venv .venv
  .venv/bin/pip install SOURCE

2. Run ./start.sh. The nodes in deployment.toml may connect, and it follows your edits to that list.
3. In this folder, as the account that runs start.sh:

  .venv/bin/fedgen deploy run .        trains as config.yaml says, into runs/
  .venv/bin/fedgen resume runs/NAME    goes on after an interruption

"""

_NODE_CONFIG_COMMENTS = {
    "client": "The client's name. The server accepts node.key for this name alone.",
    "data": "Its files: a file, a folder or a pattern on each line. No run can name others.",
    "unseen": "With true, no run can train on these rows. They only test.",
    "state-dir": "For encoded rows and personal models.",
    "allow": "Modules, .py files and pretrained models that a run may load, one a line.",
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
    return _files(folder, script, _NODE_NOTES.format(address=address), writable=["state"])


def node_config(client: str, data: str, unseen: bool, allowed: list[str]) -> str:
    """Return `node.toml`, with a comment above each key."""
    values = {"client": client, "data": data, "unseen": unseen, "state-dir": "state"}
    values |= {"allow": "\n".join(allowed), "review": True, "share-scores": False}
    return "# Paths start from this folder. Restart the node after a change.\n" + "".join(
        f"\n# {comment}\n{tomli_w.dumps({key: values[key]}, multiline_strings=key != 'client')}"
        for key, comment in _NODE_CONFIG_COMMENTS.items()
    )


def _files(folder: str, script: str, notes: str, writable: list[str]) -> dict[str, str]:
    unit, paths = f"fedgen-{folder}.service", [f"{HOME}/{folder}/{each}" for each in writable]
    return {
        "start.sh": script,
        unit: _UNIT.format(home=HOME, folder=folder, writable=" ".join(paths)),
        "README.txt": notes + _SERVICE_STEPS.format(home=HOME, folder=folder, unit=unit),
    }
