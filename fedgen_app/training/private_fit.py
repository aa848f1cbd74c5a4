"""Fit a regression by differentially private gradient descent (Song et al. 2013).

Each step sums every row's clipped gradient, so no privacy rests on sampling. A noisy sum of the
inputs' products first whitens them, as far as its noise allows, which makes a dozen steps enough.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedgen_app.common.arrays import Array

# These were chosen on held-out rows of the training sites of benchmarks/privacy.py.
STEPS, MOMENTUM, RATE = 12, 0.6, 0.5
DAMPING, MIN_DAMPING = 0.5, 0.02  # of the noise's largest eigenvalue, and of a unit variance
MAX_GRAM_WIDTH, MAX_DIRECTIONS = 1500, 100
LARGEST_SHARE = 0.2  # of the rows' squared norm, which one direction is taken to have without that


def clipped_gram(columns: Array, shares: Array, bound: float) -> Array:
    """Return the upper triangle of the rows' products, each of which has a norm of at most 1."""
    rows = columns / np.linalg.norm(columns, axis=1, keepdims=True).clip(min=bound)
    gram = (rows * shares[:, None]).T @ rows
    return (gram * np.where(np.eye(len(gram)), 1, 2**0.5))[np.triu_indices_from(gram)]


def clipped_gradient(columns: Array, slopes: Array, people: Array | None, bound: float) -> Array:
    """Sum the rows' or people's gradients, each over `bound` and cut to a norm of at most 1."""
    if people is None:
        norms = np.linalg.norm(columns, axis=1) * np.linalg.norm(slopes, axis=1)
    else:
        codes = np.unique_inverse(people)[1]
        order = codes.argsort()
        starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
        sums = (np.add.reduceat((columns * each[:, None])[order], starts) for each in slopes.T)
        norms = np.sqrt(sum(np.square(each).sum(axis=1) for each in sums))[codes]
    return columns.T @ (slopes / norms.clip(min=bound)[:, None])


@dataclass(frozen=True)
class Whitening:
    """This symmetric map scales each direction by its own factor, and the rest by the last."""

    directions: Array
    factors: Array

    @classmethod
    def of(cls, triangle: Array, noise: float, width: int) -> tuple[Self, float]:
        """Take the rows' mean products, and also return the whitened rows' mean squared norm."""
        gram = np.zeros((width, width))
        gram[np.triu_indices(width)] = triangle
        values, vectors = np.linalg.eigh(np.where(np.eye(width), gram, (gram + gram.T) / 2**0.5))
        values, count = values[::-1].clip(min=0), min(width - 1, MAX_DIRECTIONS)
        damped = (
            np.maximum(values, values[count]) + DAMPING * noise * (2 * width) ** 0.5 + MIN_DAMPING
        )
        whitening = cls(vectors[:, ::-1][:, :count], damped[: count + 1] ** -0.5)
        return whitening, max(float((values / damped).sum()), 1)

    @classmethod
    def even(cls, squared_norm: float, width: int) -> tuple[Self, float]:
        largest = max(LARGEST_SHARE * squared_norm, 1)
        return cls(np.zeros((width, 0)), np.array([largest**-0.5])), squared_norm / largest

    def __call__(self, rows: Array) -> Array:
        along = rows @ self.directions * (self.factors[:-1] - self.factors[-1])
        return self.factors[-1] * rows + along @ self.directions.T


@dataclass
class Descent:
    """This takes Nesterov's steps, and averages the second half of its iterates."""

    weights: Array
    velocity: Array
    average: Array
    step: int = 0

    @property
    def trial(self) -> Array:
        """Return the weights at which the next gradient is taken."""
        return self.weights + MOMENTUM * self.velocity

    def advance(self, newton_step: Array, steps: int) -> None:
        self.velocity = MOMENTUM * self.velocity - RATE * newton_step
        self.weights, self.step = self.weights + self.velocity, self.step + 1
        self.average = self.average + (self.weights - self.average) / max(self.step - steps // 2, 1)
