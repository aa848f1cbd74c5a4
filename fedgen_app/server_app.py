"""Define Flower's ServerApp, which reads the run config and runs the experiment on the Grid."""

import logging
import sys

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.server.experiment import run_experiment
from fedgen_app.server.request import CAN_RESUME, CANNOT_RESUME, read_run_config
from fedgen_app.transport.flower_internals import prefer_long_polls

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    prefer_long_polls(grid)
    try:
        run_experiment(grid, read_run_config(context.run_config))
    except FedGenError as error:
        print(f"Error: {error}", file=sys.stderr, flush=True)
        # Only an exception makes Flower mark a run as failed, but a traceback would bury the fix.
        # So would Flower's own word of an unhandled exception.
        logging.getLogger("flwr").addFilter(lambda record: record.levelno < logging.ERROR)
        raise RuntimeError(
            f"{CAN_RESUME if isinstance(error, ResumableError) else CANNOT_RESUME} {error}"
        ) from None
