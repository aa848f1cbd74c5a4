"""Choosing where to compute, and making it repeatable there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fedgen_app.errors import FedGenError


def choose_device(name: str) -> torch.device:
    """The device called `name`; for `auto`, the first present of CUDA, MPS and the CPU."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if name == "auto":
        name = next(kind for kind in present if present[kind])
    if not present[name]:
        raise FedGenError(
            f"device is '{name}', but PyTorch {torch.__version__} finds no such device here. "
            "Set device to 'auto' or 'cpu'."
        )
    return torch.device(name)


def make_repeatable(device: torch.device) -> None:
    """CUDA's fastest kernels add in no fixed order, so a seed alone would not fix the result."""
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)


@contextmanager
def seeded_torch(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators for the CPU and `device`, and put them back afterwards."""
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        if accelerators:
            torch.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)
        yield
