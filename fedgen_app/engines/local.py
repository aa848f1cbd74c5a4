"""A run in this process."""

from fedgen_app.client_app import app
from fedgen_app.config.run_config import RunRequest
from fedgen_app.experiment import run_experiment
from fedgen_app.transport.local_grid import LocalGrid


def run_locally(request: RunRequest, nodes: int) -> None:
    run_experiment(LocalGrid(app, nodes), request)
