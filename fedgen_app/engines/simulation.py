"""Carry out a run on Ray, through the real `flwr run`."""

import json
import os
import sys
from collections.abc import Iterable
from importlib import util

from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.common.formatting import pluralize
from fedgen_app.common.progress import Step, show_step
from fedgen_app.engines import executor
from fedgen_app.engines.cluster import cluster_address
from fedgen_app.engines.flwr_cli import app_folder, flwr, write_run_config
from fedgen_app.engines.processes import follow, supervised
from fedgen_app.engines.superlink import private_superlink
from fedgen_app.server.request import RunRequest

ERROR = "Error: "


def run_on_ray(request: RunRequest, nodes: int, gpu_share: float = 0) -> None:
    if util.find_spec("ray") is None:
        raise FedGenError("--engine ray needs Ray. Run: pip install 'flwr[simulation]'")
    show_step(Step(f"Starting 'flwr run' on Ray, with {pluralize(nodes, 'node')}", is_logged=True))
    workers = 0 if cluster_address() else min(nodes, os.cpu_count() or 1)
    with private_superlink("--isolation", "process") as superlink:
        scratch, log = superlink.scratch, superlink.scratch / "run.log"
        command = [sys.executable, "-P", "-m", executor.__name__, superlink.address, workers]
        environment = _executor_environment(superlink.environment)
        # Its own folder is Ray's, so that the logs outlast it.
        with supervised(command, environment, log, scratch / "ray") as process:
            app = app_folder(scratch)
            arguments = ["--run-config", str(write_run_config(request, scratch))]
            arguments += ["--federation-config", _federation_config(nodes, gpu_share)]
            superlink.wait()
            flwr(superlink.environment, "run", ".", *arguments, cwd=app)
            message = relay(follow(log, process))
    # Flower exits with 0 when a signal stops it.
    if (code := process.returncode) or not request.folder.summary.exists():
        message = message or f"The simulation ended early, with code {code}. Any cause is above."
        raise (ResumableError if code == executor.EXIT_RESUMABLE else FedGenError)(message)
    if message:  # which the user's own code printed
        print(f"{ERROR}{message}", flush=True)


def relay(lines: Iterable[str]) -> str:
    """Show the executor's output and steps, up to any error's message, which is returned whole."""
    message: list[str] = []
    for line in lines:
        text, _, step = line.partition(executor.STEP_MARK)
        if message or text.startswith(ERROR):
            message.append(text)
        else:
            print(text, end="", flush=True)
        if step:
            show_step(Step(*json.loads(step)))
    return "".join(message).removeprefix(ERROR).rstrip()


def _executor_environment(environment: dict[str, str]) -> dict[str, str]:
    """Have the executor and Ray's workers import what this process does, and log only problems."""
    paths = filter(None, [*map(os.path.abspath, sys.path), environment.get("PYTHONPATH")])
    own = {"PYTHONPATH": os.pathsep.join(paths), "PYTHONIOENCODING": "utf-8:backslashreplace"}
    return {"FLWR_LOG_LEVEL": "WARNING"} | environment | own


def _federation_config(nodes: int, gpu_share: float) -> str:
    # With Flower's default of two CPUs a worker, a one-CPU machine gets no worker at all.
    options = [f"num-supernodes={nodes}", "client-resources-num-cpus=1"]
    if gpu_share:
        options.append(f"client-resources-num-gpus={float(gpu_share)}")
    return " ".join(options)
