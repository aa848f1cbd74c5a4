"""Carry out one run in Flower's simulation runtime, without the waits that its SuperExec brings."""

import contextlib
import io
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

POLL_SECONDS, MAX_WAIT_SECONDS = 0.05, 300
OWN_WORKER_MODULE = "flwr.simulation.ray_transport.ray_actor"


def start_ray(workers: int, modules: Sequence[str]) -> None:
    """Start a private Ray, whose workers import `modules` at once. Flower then uses it."""
    # Ray would set the number of threads only after those imports.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ["RAY_preload_python_modules"] = ",".join([OWN_WORKER_MODULE, *modules])  # noqa: SIM112
    import ray
    from ray._private.node import Node

    # Ray starts an autoscaler and waits for a dashboard's server, even if it is to have neither.
    for unused in ("start_monitor", "start_api_server"):
        setattr(Node, unused, lambda *values, **named: None)
    ray.init("local", num_cpus=workers, include_dashboard=False, logging_level=logging.ERROR)


def simulate_next_run(address: str, end: Callable[[Exception | None], NoReturn]) -> None:
    """Do as `flwr-simulation` for the SuperLink's next run, but call `end` as its ServerApp ends.

    Flower would take seconds more to stop its threads and Ray.
    """
    from flwr.simulation import app

    runtime, entry = vars(sys.modules["flwr.simulation.run_simulation"]), vars(app)
    run, install = runtime["_run"], entry["install_from_fab"]

    def run_and_end(**options: Any) -> None:
        try:
            run(**options)
        except Exception as error:
            end(error)
        end(None)

    def install_quietly(*values: Any, **named: Any) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            install(*values, **named)

    runtime.update(_run=run_and_end)
    entry.update(install_from_fab=install_quietly)
    # Every simulation is warned that the default number of nodes has changed.
    logging.getLogger("flwr").addFilter(lambda record: "Since flwr 1.32" not in str(record.msg))
    _dispatch_promptly()
    sys.argv[1:] = ["--insecure", "--runtime-api-address", address, "--token", _next_token(address)]
    app.flwr_simulation()


def _next_token(address: str) -> str:
    import httpx
    from flwr.proto.runtime_pb2 import AcquireTaskRequest
    from flwr.supercore.constant import TaskType
    from flwr.supercore.runtime import RuntimeHttpClient

    request = AcquireTaskRequest(supported_task_types=[TaskType.SIMULATION])
    client = RuntimeHttpClient.from_server_address(address, True, None, [])
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    with contextlib.closing(client):
        while time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):  # the SuperLink is still starting
                if token := client.AcquireTask(request).token:
                    return str(token)
            time.sleep(POLL_SECONDS)
    sys.exit(f"The SuperLink at {address} offered no run.")


def _dispatch_promptly() -> None:
    """Hand a message to a worker once it is pushed, where Flower looks ten times a second."""
    from flwr.server.superlink.fleet.vce import vce_api
    from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState

    states: Any = InMemoryLinkState
    store, dispatch = states.store_message_ins, vce_api.add_messages_to_queue
    pushed = threading.Event()

    def store_and_wake(state: Any, *values: Any, **named: Any) -> Any:
        message_id = store(state, *values, **named)
        pushed.set()
        return message_id

    def wait(seconds: float) -> None:
        pushed.wait(seconds)
        pushed.clear()

    def dispatch_on_push(state: Any, queue: Any, nodes: Any, stopped: threading.Event) -> None:
        waking: Any = SimpleNamespace(is_set=stopped.is_set, wait=wait)
        dispatch(state, queue, nodes, waking)

    states.store_message_ins = store_and_wake
    vars(vce_api).update(add_messages_to_queue=dispatch_on_push)
