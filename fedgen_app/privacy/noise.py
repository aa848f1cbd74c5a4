"""Bound each person's part in a sum, and add Gaussian noise from the operating system."""

import math
import os

import numpy as np

from fedgen_app.common.arrays import Array

# Rounding hides the gaps between floating-point numbers, which could show through the noise
# (Mironov 2012). Adding several draws defeats their inversion (Holohan and Braghin 2021).
GRID_BITS, DRAWS = 20, 4
SPARE_SHARE = 4  # one site in so many may drop out of a sum, and at least one


def noise_sharers(sites: int) -> int:
    """Return how many of the sites must stay in a sum for it to have all of its noise."""
    return max(sites - max(sites // SPARE_SHARE, 1), 1)


def with_noise(values: Array, deviation: float) -> Array:
    words = np.frombuffer(os.urandom(16 * DRAWS * values.size), np.uint64) >> np.uint64(11)
    radii, angles = (words.reshape(2, DRAWS, *values.shape) + 0.5) / 2**53
    draws = np.sqrt(-2 * np.log(radii)) * np.cos(2 * np.pi * angles)  # Box and Muller
    step = 2.0 ** (math.floor(math.log2(deviation)) - GRID_BITS)
    return np.rint((values + draws.sum(axis=0) * (deviation / DRAWS**0.5)) / step) * step
