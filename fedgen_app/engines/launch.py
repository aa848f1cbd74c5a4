"""Carry out a request on this machine, with either engine."""

from contextlib import closing

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.progress import Step, show_step
from fedgen_app.datasets.rows.recent import RecentFiles
from fedgen_app.datasets.sites import Sites
from fedgen_app.engines.cluster import check_reachable, cluster_address
from fedgen_app.engines.garbage import rare_garbage_collection
from fedgen_app.engines.preflight import check_before_start, check_code
from fedgen_app.engines.simulation import run_on_ray
from fedgen_app.server.request import RunRequest

DEFAULT_NODES = {"local": 1, "ray": 2}
SMALLEST_GPU_SHARE = 0.01


def launch(
    request: RunRequest,
    engine: str = "local",
    nodes: int | None = None,
    gpu_share: float = 0,
    files: RecentFiles | None = None,
) -> None:
    if engine not in DEFAULT_NODES:
        raise FedGenError(f"There is no engine '{engine}'. Choose from: local, ray.")
    if gpu_share and (engine != "ray" or not SMALLEST_GPU_SHARE <= gpu_share <= 1):
        raise FedGenError(
            f"--gpu-share is for --engine ray, and lies between {SMALLEST_GPU_SHARE} and 1. "
            "Correct it, or leave it out."
        )
    settings, nodes, on_ray = request.settings, nodes or DEFAULT_NODES[engine], engine == "ray"
    with (
        rare_garbage_collection(),
        request.claimed() as request,  # first of all, so that even an early kill can be resumed
        closing(
            Sites(settings.data, settings.seed, shared=on_ray, files=files, device=settings.device)
        ) as sites,
    ):
        if cluster := on_ray and cluster_address():
            check_reachable(cluster)
        elif gpu_share:
            _require_gpu()
        # A resumed run's data was agreed when it began. What a check of the rows would ask, and
        # the config that answers it, would not be private.
        if request.folder.checkpoint.exists() or settings.privacy.epsilon:
            check_code(settings, trains_here=not cluster)
        else:
            check_before_start(settings, sites, trains_here=not cluster)
        if on_ray:
            run_on_ray(request, nodes, gpu_share)
        else:
            show_step(Step("Starting"))
            from fedgen_app.engines.local import run_locally

            run_locally(request, sites, nodes)


def _require_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        raise FedGenError("--gpu-share needs a CUDA device, and PyTorch finds none. Leave it out.")
