"""Carry out the one run of a private SuperLink, in place of Flower's SuperExec.

    python -m fedgen_app.engines.executor ADDRESS WORKERS

It starts Ray and imports the libraries while the SuperLink and `flwr run` are starting, where
Flower does one after the other. With 0 workers, Flower joins the cluster in `RAY_ADDRESS`.
"""

import importlib
import json
import os
import sys
import traceback
from typing import NoReturn

from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.common.progress import Step, displayed_by
from fedgen_app.engines.garbage import rare_garbage_collection

STEP_MARK = "\x1e"  # opens a line of output that holds a `Step`, as JSON
EXIT_RESUMABLE = os.EX_TEMPFAIL
WORKER_MODULES = (
    "fedgen_app.client_app",
    "fedgen_app.node.train_handler",
    "fedgen_app.node.evaluate_handlers",
)


def execute(address: str, workers: int) -> None:
    from fedgen_app.transport.flower_internals.simulation import simulate_next_run, start_ray

    if workers:
        start_ray(workers, WORKER_MODULES)
    importlib.import_module("fedgen_app.server.experiment")
    with displayed_by(_write_step):
        simulate_next_run(address, _end)


def _write_step(step: Step) -> None:
    sys.stdout.write(f"{STEP_MARK}{json.dumps(step)}\n")


def _end(error: Exception | None) -> NoReturn:
    """Exit at once, since the supervisor ends Ray. The ServerApp has printed any `FedGenError`."""
    cause = error and error.__context__
    if error and not isinstance(cause, FedGenError):
        traceback.print_exception(error)
    os._exit(EXIT_RESUMABLE if isinstance(cause, ResumableError) else int(error is not None))


if __name__ == "__main__":
    with rare_garbage_collection():
        execute(sys.argv[1], int(sys.argv[2]))
