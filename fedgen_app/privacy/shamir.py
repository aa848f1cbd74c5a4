"""Share a secret so that any `threshold` holders recover it, and fewer learn nothing of it.

This is Shamir's scheme (1979), over the integers modulo 65,537, two bytes at a time.
"""

import math
import os
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from fedgen_app.common.arrays import Array

PRIME, WORD, SHARE_WORD = 65_537, np.dtype("<u2"), np.dtype("<u4")
EXPANSION = SHARE_WORD.itemsize // WORD.itemsize  # a slice of a share is a share of that slice


def split(secret: bytes, threshold: int, holders: int) -> list[bytes]:
    words = np.frombuffer(secret, WORD)
    drawn = np.frombuffer(os.urandom(8 * (threshold - 1) * len(words)), np.uint64) % PRIME
    points = np.arange(1, holders + 1)[:, None]
    shares = np.zeros((holders, len(words)), np.int64)
    for coefficient in [*drawn.astype(np.int64).reshape(-1, len(words)), words]:
        shares = (shares * points + coefficient) % PRIME
    return [each.astype(SHARE_WORD).tobytes() for each in shares]


def combine(shares: Mapping[int, bytes]) -> bytes:
    """Recover the secret from enough shares, by their positions in what `split` gave."""
    values = np.array([np.frombuffer(each, SHARE_WORD) for each in shares.values()], np.int64)
    return bytes((_lagrange(tuple(shares)) @ values % PRIME).astype(WORD).tobytes())


@lru_cache(maxsize=64)
def _lagrange(positions: tuple[int, ...]) -> Array:
    def weight(own: int) -> int:
        others = [each for each in positions if each != own]
        below = pow(math.prod(each - own for each in others), -1, PRIME)
        return math.prod(each + 1 for each in others) * below % PRIME

    return np.array(list(map(weight, positions)))
