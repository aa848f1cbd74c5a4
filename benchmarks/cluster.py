"""One run in process, and on a Ray cluster of two hosts with a core each. It needs root.

Each host is a network namespace. The second has a `/tmp` of its own, so the two share only the
packages and one folder. Each claims a GPU that it lacks, to show that shares are passed on.
"""

import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

from runs import print_table
from workload import summary_of, write_workload

from fedgen_app.engines.processes import supervised
from fedgen_app.engines.superlink import isolated_environment
from tests.hosts import Command, Host

HEAD, OTHER, PORT = "10.77.0.1", "10.77.0.2", 6379
SETTINGS = {"strategy": "lgfl", "model": "witness.py:network", "rounds": 6, "personal.rounds": 2}
# The built-in MLP, from a user's file that notes where it is built.
WITNESS = """
import pathlib, sys
from fedgen_app.models.networks import MLP
from fedgen_app.node.ray_worker import gpu_share, is_ray_worker

def network(inputs, classes):
    if is_ray_worker():
        host = sys.modules["ray"].util.get_node_ip_address()
        pathlib.Path(__file__).with_name(f"{host}.seen").write_text(str(gpu_share()))
    return MLP(inputs, classes)
"""


def ray_host(address: str, shared: Path, running: contextlib.ExitStack) -> Host:
    (home := shared / address).mkdir()
    host = Host(home, running)
    host.environment = isolated_environment(home) | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        "RAY_TMPDIR": str(shared),
    }
    return host


def start_cluster(shared: Path, running: contextlib.ExitStack) -> Host:
    """Gives the head."""
    head, other = (ray_host(address, shared, running) for address in (HEAD, OTHER))
    head.ip(f"link add wire type veth peer name wire netns {other.namespace}")
    own_tmp = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /tmp && exec "$@"', "sh"]
    for host, address, prefix, role in [
        (head, HEAD, [], ["--head", f"--port={PORT}", "--include-dashboard=false"]),
        (other, OTHER, own_tmp, [f"--address={HEAD}:{PORT}"]),
    ]:
        host.ip(f"addr add {address}/24 dev wire", "link set wire up")
        ray = ["ray", "start", "--block", f"--node-ip-address={address}", *role]
        command = host.inside(*prefix, *ray, "--num-cpus=1", "--num-gpus=1")
        running.enter_context(supervised(command, host.environment, host.log))
        host.await_log("Ray runtime started")
    return head


def compare(shared: Path) -> None:
    config = write_workload(shared)
    (shared / "witness.py").write_text(WITNESS)
    with contextlib.ExitStack() as running:
        running.enter_context(contextlib.chdir(shared))
        local, head = summary_of(config, SETTINGS), start_cluster(shared, running)
        head.environment["RAY_ADDRESS"] = f"{HEAD}:{PORT}"
        command = ["fedgen", "run", config, "--engine", "ray", "--gpu-share", 0.5, "--out", "out"]
        command += [f"--set={key}={value}" for key, value in SETTINGS.items()]
        if code := Command(head, *command).finish():
            raise subprocess.CalledProcessError(code, "fedgen run")
    spread = json.loads((shared / "out" / "summary.json").read_text())
    print_table(
        ["", "Round, s", "weights_sha256"],
        (
            [name, f"{each['seconds_per_round']:.2f}", each["weights_sha256"][:12]]
            for name, each in {"In process": local, "Two hosts": spread}.items()
        ),
    )
    print("The personal models' figures are the same:", local["personal"] == spread["personal"])
    print("GPU shares by host:", {each.stem: each.read_text() for each in shared.glob("*.seen")})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="", dir="/var/tmp") as work:
        compare(Path(work))
