"""Represent numbers as integers modulo a power of two, in which masks cancel exactly.

An element is a column of 32-bit digits, lowest first. They are held as 64-bit integers, so that
many can be added before their carries are.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedgen_app.common.arrays import Array

BITS, DIGIT = 32, np.dtype("<u4")


@dataclass(frozen=True)
class FixedPoint:
    digits: int
    fraction_bits: int

    def limit(self, terms: int) -> float:
        """Return the size below which so many numbers can be added without overflow."""
        return 2.0 ** (self.digits * BITS - self.fraction_bits - 1) / terms

    def encode(self, values: Array) -> Array:
        rest = np.rint(np.abs(values, dtype=np.float64) * 2.0**self.fraction_bits)
        digits = np.empty((self.digits, len(values)), np.int64)
        for digit in digits:
            higher = np.floor(rest * 2.0**-BITS)
            digit[:], rest = rest - higher * 2.0**BITS, higher
        return np.where(values < 0, -digits, digits)

    def decode(self, elements: Array) -> Array:
        digits = _carried(elements)
        is_negative = digits[-1] >= 2 ** (BITS - 1)
        sizes = _carried(np.where(is_negative, -digits, digits))
        values = 2.0 ** (BITS * np.arange(self.digits) - self.fraction_bits) @ sizes
        return np.where(is_negative, -values, values)

    def to_bytes(self, elements: Array) -> bytes:
        return _carried(elements).astype(DIGIT).tobytes()

    def from_bytes(self, data: bytes) -> Array:
        return np.frombuffer(data, DIGIT).reshape(self.digits, -1)

    def mask(self, seed: bytes, length: int) -> Array:
        """Expand a seed into uniform elements, by AES-256 in counter mode."""
        stream = Cipher(algorithms.AES256(seed), modes.CTR(bytes(16))).encryptor()
        return self.from_bytes(stream.update(bytes(self.digits * length * DIGIT.itemsize)))


def _carried(elements: Array) -> Array:
    digits = elements.astype(np.int64)
    for lower, higher in pairwise(digits):
        higher += lower >> BITS
    return digits & (2**BITS - 1)


# For shares of a mean update, for sums in double precision, and for squares in any unit.
NARROW, WIDE, WIDEST = FixedPoint(2, 44), FixedPoint(4, 64), FixedPoint(8, 128)
