"""A private SuperLink on loopback, which contacts no outside address and leaves nothing behind.

Left to itself, `flwr run` starts a daemon that outlives it, or joins one from another environment.
"""

import os
import site
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedgen_app.errors import FedGenError

STARTUP_SECONDS = 120
LOG_LINES_SHOWN = 10
QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this keeps Ray to loopback
}


@dataclass(frozen=True)
class SuperLink:
    scratch: Path
    environment: dict[str, str]  # in which `flwr` commands reach it


@contextmanager
def private_superlink() -> Iterator[SuperLink]:
    # Ray puts sockets here, and a socket's path may be only about 100 characters long.
    scratch = Path(tempfile.mkdtemp(prefix="fedgen-", dir="/tmp" if os.name == "posix" else None))
    environment, port = isolated_environment(scratch), free_port()
    (scratch / "config.toml").write_text(
        f'[superlink]\ndefault = "private"\n\n'
        f'[superlink.private]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    )
    command = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1"]
    command += ["--port", str(port), "--disable-runtime-dependency-installation"]
    with supervised(command, scratch, environment) as supervisor:
        wait_for_port(port, supervisor, scratch / "output.log")
        yield SuperLink(scratch, environment)


def isolated_environment(home: Path) -> dict[str, str]:
    """This process's environment, with Flower and Ray quiet and their files kept under `home`."""
    # Unless this file is in the home folder, Ray asks cloud metadata addresses where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        # What other programs would look for in the real home folder.
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": str(Path.home() / ".cache"),
        # Without this, Ray hides every GPU from a worker that did not reserve one.
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
        **{name: value for name, value in os.environ.items() if name.lower() != "no_proxy"},
        **QUIET,
        **dict.fromkeys(["HOME", "USERPROFILE", "FLWR_HOME", "RAY_TMPDIR"], str(home)),
        "no_proxy": ",".join(
            ["127.0.0.1,localhost", *filter(None, map(os.environ.get, ["no_proxy", "NO_PROXY"]))]
        ),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
        "PYTHONUNBUFFERED": "1",
    }


@contextmanager
def supervised(
    command: list[str], scratch: Path, environment: dict[str, str]
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run `command` in the background. Afterwards all its processes are gone, as is `scratch`."""
    with (scratch / "output.log").open("wb") as log:
        supervisor = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("supervisor.py"), scratch, *command],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,  # so that Ctrl-C cannot end it before it has cleaned up
        )
    try:
        yield supervisor
    finally:
        supervisor.communicate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def wait_for_port(port: int, process: "subprocess.Popen[bytes]", log: Path) -> None:
    deadline = time.monotonic() + STARTUP_SECONDS
    # The supervisor deletes the log if the command dies, but an open file stays readable.
    with log.open(errors="replace") as output:
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            time.sleep(0.1)
        ending = "".join(output.readlines()[-LOG_LINES_SHOWN:])
    raise FedGenError(f"Flower's SuperLink did not start; --engine local needs none.\n{ending}")
