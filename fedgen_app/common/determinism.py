"""Make CUDA compute in full single precision and in a fixed order, as the CPU does."""

import os

import torch


def make_deterministic(device: torch.device) -> None:
    """Avoid the kernels that add in no fixed order, such as `index_add_`'s, and TF32.

    TF32 keeps 10 bits of a number, and is cuDNN's default. This must precede the first product.
    """
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.backends.cudnn.benchmark = False
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
