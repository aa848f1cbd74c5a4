"""Choose the device, size the work to its memory, and seed it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from fedgen_app.common.errors import FedGenError

# A stack's weights and activations. This many per thread stay in a processor's last-level cache.
NUMBERS_PER_THREAD, MAX_THREADS = 2**20, 8
# An upper bound for each of those numbers, with gradients, optimiser state and autograd's graph.
BYTES_PER_NUMBER = 128
# Shares of a GPU's free memory. The rest is for whatever else runs there.
SHARE_FOR_STACK, SHARE_FOR_ROWS = 1 / 8, 1 / 4


def choose_device(name: str) -> torch.device:
    """Return the named device or, for `auto`, CUDA if it is available and else the CPU.

    MPS must be named. It has no double precision, and PyTorch promises no repeatable results there.
    """
    cuda, mps = torch.cuda.is_available(), torch.backends.mps.is_available()
    available = {"cuda": cuda, "mps": mps, "cpu": True}
    if name == "auto":
        name = "cuda" if cuda else "cpu"
    if not available[name]:
        raise FedGenError(
            f"device is '{name}', but PyTorch {torch.__version__} finds no such device here. "
            "Set device to 'auto' or 'cpu'."
        )
    return torch.device(name)


def stack_capacity(device: torch.device, gpu_share: float = 1) -> int:
    """Return how many weights and activations a stack may hold."""
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device)
        return int(gpu_share * SHARE_FOR_STACK * free_bytes / BYTES_PER_NUMBER)
    return NUMBERS_PER_THREAD * min(torch.get_num_threads(), MAX_THREADS)


def row_capacity(device: torch.device, in_main_memory: int, gpu_share: float = 1) -> int:
    """Return how many float32 inputs may be kept on the device."""
    if device.type == "cuda":
        return int(gpu_share * SHARE_FOR_ROWS * torch.cuda.mem_get_info(device)[0] / 4)
    return in_main_memory


def keep_freed_memory() -> None:
    """Stop freed blocks going back to the system, which makes fetching them a third slower.

    glibc keeps freed blocks up to the size of the largest that it has seen, within 32 MiB.
    """
    np.empty(31 * 2**20, dtype=np.uint8)


@contextmanager
def seeded_torch(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators for the CPU and `device`, and restore them on exit."""
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        if accelerators:
            torch.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)
        yield
