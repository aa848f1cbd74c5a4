"""A node may run in a Ray worker, and these functions inspect that worker."""

import sys
from typing import Any


def is_ray_worker() -> bool:
    return bool((worker := _context()) and worker.get_actor_id())


def gpu_share() -> float:
    """Return the share of its GPU that the worker has reserved, or 1 if it has reserved none."""
    reserved = _context().get_assigned_resources() if is_ray_worker() else {}
    return min(float(reserved.get("GPU", 1)), 1)


def _context() -> Any:
    ray = sys.modules.get("ray")
    return ray and ray.is_initialized() and ray.get_runtime_context()
