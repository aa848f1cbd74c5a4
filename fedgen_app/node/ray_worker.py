"""What a node can tell about the Ray worker that it runs in, if it does."""

import sys
from typing import Any


def is_ray_worker() -> bool:
    return bool((worker := _context()) and worker.get_actor_id())


def gpu_share() -> float:
    """Of its GPU, that the worker has reserved. One that has reserved none may use it all."""
    reserved = _context().get_assigned_resources() if is_ray_worker() else {}
    return min(float(reserved.get("GPU", 1)), 1)


def _context() -> Any:
    ray = sys.modules.get("ray")
    return ray and ray.is_initialized() and ray.get_runtime_context()
