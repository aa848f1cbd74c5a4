"""Start a private SuperLink on loopback, which contacts no outside address and leaves no files.

Left to itself, `flwr run` starts a daemon that outlives it, or joins one from another environment.
"""

import os
import site
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fedgen_app.common.errors import FedGenError
from fedgen_app.engines.cluster import cluster_address, for_cluster
from fedgen_app.engines.processes import Process, free_port, is_listening, supervised, wait_until

QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # or `ray start` reports that its reports are off
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this keeps Ray to loopback
}


@dataclass(frozen=True)
class SuperLink:
    scratch: Path
    environment: dict[str, str]  # in which `flwr` commands reach it
    address: str
    wait: Callable[[], None]  # until it answers


@contextmanager
def private_superlink(*options: str) -> Iterator[SuperLink]:
    """Yield a SuperLink that is still starting. `options` are more of its command's."""
    # Ray puts sockets here, and a socket's path may be only about 100 characters long.
    scratch = Path(tempfile.mkdtemp(prefix="fedgen-", dir="/tmp" if os.name == "posix" else None))
    environment, port = isolated_environment(scratch), free_port()
    if cluster_address():
        environment = for_cluster(environment)
    (scratch / "config.toml").write_text(
        f'[superlink]\ndefault = "private"\n\n'
        f'[superlink.private]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    )
    command = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1"]
    command += ["--port", str(port), "--disable-runtime-dependency-installation", *options]
    log = scratch / "output.log"
    with supervised(command, environment, log, scratch) as supervisor:
        wait = partial(wait_for_port, port, supervisor, log)
        yield SuperLink(scratch, environment, f"127.0.0.1:{port}", wait)


def isolated_environment(home: Path) -> dict[str, str]:
    """Return `quiet_environment`, with Flower's and Ray's files kept under `home`."""
    # Unless this file is in the home folder, Ray asks cloud metadata addresses where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        # What other programs would look for in the real home folder.
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": str(Path.home() / ".cache"),
        # Without this, Ray hides every GPU from a worker that did not reserve one.
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
        **quiet_environment(home),
        # Flower's processes have another working folder and another home.
        **{
            name: str(Path(folder).expanduser().absolute())
            for name in ("FEDGEN_DATA", "FEDGEN_CACHE")
            if (folder := os.environ.get(name))
        },
        **dict.fromkeys(["HOME", "USERPROFILE", "RAY_TMPDIR"], str(home)),
    }


def quiet_environment(flower_home: Path) -> dict[str, str]:
    """Return this process's environment, with telemetry off and Flower's programs on PATH."""
    unproxied = filter(None, map(os.environ.get, ["no_proxy", "NO_PROXY"]))
    return {
        **{name: value for name, value in os.environ.items() if name.lower() != "no_proxy"},
        **QUIET,
        "FLWR_HOME": str(flower_home),
        "no_proxy": ",".join(["127.0.0.1,localhost", *unproxied]),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
        "PYTHONUNBUFFERED": "1",
    }


def wait_for_port(port: int, process: Process, log: Path) -> None:
    if tail := wait_until(lambda output: is_listening(port), process, log):
        raise FedGenError(f"Flower's SuperLink did not start; --engine local needs none.\n{tail}")
