"""Scan for cycles less often during a run. Imports and clients make millions of lasting objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

ALLOCATIONS_PER_SCAN = 20_000


@contextmanager
def rare_garbage_collection() -> Iterator[None]:
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and max(thresholds[0], ALLOCATIONS_PER_SCAN))
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
