"""Carry out a run on Ray, through the real `flwr run`."""

import json
import os
from importlib import util

from fedgen_app.common.errors import FedGenError
from fedgen_app.engines.cluster import cluster_address
from fedgen_app.engines.flwr_cli import FINISHED, app_folder, flwr, write_run_config
from fedgen_app.engines.superlink import private_superlink
from fedgen_app.server.request import RunRequest


def run_on_ray(request: RunRequest, nodes: int, gpu_share: float = 0) -> None:
    if util.find_spec("ray") is None:
        raise FedGenError("--engine ray needs Ray. Run: pip install 'flwr[simulation]'")
    with private_superlink() as superlink:
        run_config = write_run_config(request, superlink.scratch)
        app, federation = app_folder(superlink.scratch), _federation_config(nodes, gpu_share)
        arguments = ["--run-config", str(run_config), "--federation-config", federation]
        flwr(superlink.environment, "run", ".", "--stream", *arguments, cwd=app)
        # `flwr run` exits with 0 even when the run fails.
        listing = json.loads(flwr(superlink.environment, "ls", "--format", "json", capture=True))
    status = listing["runs"][0]["status"] if listing.get("runs") else "lost"
    if status != FINISHED:
        raise FedGenError(f"Flower reports the run as '{status}'. The cause is in the log above.")


def _federation_config(nodes: int, gpu_share: float) -> str:
    # With Flower's default of two CPUs a worker, a one-CPU machine gets no worker at all.
    options = [f"num-supernodes={nodes}", "client-resources-num-cpus=1"]
    if gpu_share:
        options.append(f"client-resources-num-gpus={float(gpu_share)}")
    if not cluster_address():
        options.append(f"init-args-num-cpus={min(nodes, os.cpu_count() or 1)}")
    return " ".join(options)
