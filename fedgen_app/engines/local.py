"""Carry out a run in this process."""

from fedgen_app.client_app import app
from fedgen_app.datasets.sites import Sites
from fedgen_app.node.simulated import sharing_sites
from fedgen_app.server.experiment import run_experiment
from fedgen_app.server.request import RunRequest
from fedgen_app.transport.local_grid import LocalGrid


def run_locally(request: RunRequest, sites: Sites, nodes: int) -> None:
    grid = LocalGrid(app, nodes)
    with sharing_sites(sites, grid.run.run_id):
        run_experiment(grid, request)
