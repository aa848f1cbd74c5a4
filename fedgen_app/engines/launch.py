"""Carrying out a request on this machine, with either engine."""

from contextlib import closing

from fedgen_app.config.run_config import RunRequest
from fedgen_app.datasets.sites import Sites
from fedgen_app.engines.preflight import check_before_start
from fedgen_app.errors import FedGenError
from fedgen_app.wording import show_notices

DEFAULT_NODES = {"local": 1, "ray": 2}


def launch(request: RunRequest, engine: str = "local", nodes: int | None = None) -> None:
    if engine not in DEFAULT_NODES:
        raise FedGenError(f"There is no engine '{engine}'. Choose from: local, ray.")
    settings, nodes = request.settings, nodes or DEFAULT_NODES[engine]
    with (
        request.claimed() as request,  # first of all, so that even an early kill can be resumed
        closing(Sites(settings.data, settings.seed, shared=engine == "ray")) as sites,
    ):
        show_notices(check_before_start(settings, sites).unseen_notices)
        if engine == "local":
            from fedgen_app.engines.local import run_locally

            run_locally(request, sites, nodes)
        else:
            from fedgen_app.engines.simulation import run_on_ray

            run_on_ray(request, nodes)
