"""Keep PyTorch's threads from slowing each other down on a busy machine."""

import os

SPINS = 300  # which costs an idle machine nothing. GNU OpenMP's default is 300,000.


def shorten_spin_waits() -> None:
    """Have an idle thread soon give up its core, which the thread that it waits for may need.

    This must come before torch is imported, and it holds for child processes too.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))
