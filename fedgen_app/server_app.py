"""Define Flower's ServerApp, which reads the run config and runs the experiment on the Grid."""

import logging
import sys

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedgen_app.common.errors import FedGenError
from fedgen_app.server.experiment import run_experiment
from fedgen_app.server.request import read_run_config

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    try:
        run_experiment(grid, read_run_config(context.run_config))
    except FedGenError as error:
        print(f"Error: {error}", file=sys.stderr, flush=True)
        # Only an exception makes Flower mark a run as failed, but a traceback would bury the fix.
        logging.getLogger("flwr").addFilter(lambda record: not record.exc_info)
        raise
