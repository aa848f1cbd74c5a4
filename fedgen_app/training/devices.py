"""Choosing where to compute, and making it repeatable there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from fedgen_app.common.errors import FedGenError

# Of weights and signals, in a stack. This much for each thread stays in a processor's last cache.
NUMBERS_PER_THREAD, MOST_THREADS = 2**19, 8
# At most, for each of those numbers: with gradients, the optimiser and what autograd keeps.
BYTES_PER_NUMBER = 128
# Of a GPU's free memory. The rest is for whatever else runs there.
SHARE_FOR_STACK, SHARE_FOR_ROWS = 1 / 8, 1 / 4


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


def room_for_stack(device: torch.device, gpu_share: float = 1) -> int:
    """In numbers."""
    if device.type == "cuda":
        return int(
            gpu_share * SHARE_FOR_STACK * torch.cuda.mem_get_info(device)[0] / BYTES_PER_NUMBER
        )
    return NUMBERS_PER_THREAD * min(torch.get_num_threads(), MOST_THREADS)


def room_for_rows(device: torch.device, in_main_memory: int, gpu_share: float = 1) -> int:
    """In numbers of four bytes."""
    if device.type == "cuda":
        return int(gpu_share * SHARE_FOR_ROWS * torch.cuda.mem_get_info(device)[0] / 4)
    return in_main_memory


def keep_freed_memory() -> None:
    """Or each stack's blocks go back to the system, and fetching them anew takes a third longer.

    glibc keeps freed blocks up to the size of the largest that it has seen, within 32 MiB.
    """
    np.empty(31 * 2**20, dtype=np.uint8)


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
