"""Minimise several ridge regressions at once, by L-BFGS (Nocedal 1980) on a summed Hessian.

With a fresh Hessian this is Newton's method. In between, and where the Hessian is too large to
send, the gradients of the last steps make up for it. No step needs more than one evaluation,
because each is an exchange with the sites.
"""

from dataclasses import dataclass, field

import numpy as np

from fedgen_app.common.arrays import Array

MEMORY = 10
ROUNDING = 1e-7  # a loss that rises by less than this share has not risen
MAX_STEP = 5  # in any weight, so that a poor Hessian cannot saturate the model
JITTER = 1e-9  # of the largest curvature


class Curvature:
    """This solves with a Hessian that is the same for every output, under any ridge penalty."""

    def __init__(self, diagonal: Array, gram: Array | None, sloped: int | None = None) -> None:
        """Take `gram` from some of the sites, and the diagonal from all of them.

        Outputs after the first `sloped` have only an intercept to solve for.
        """
        self._fixed = slice(0) if sloped is None else slice(sloped, None)
        self._values, self._vectors = diagonal[:-1], None
        self._means, self._total = np.zeros(len(diagonal) - 1), max(diagonal[-1], JITTER)
        if gram is not None and gram[-1, -1] > 0:
            gram = gram * (diagonal[-1] / gram[-1, -1])
            gram[np.diag_indices_from(gram)] = np.maximum(gram.diagonal(), diagonal)
            # Centring the columns uncouples the intercept, which alone has no penalty.
            self._means = gram[-1, :-1] / self._total
            centred = gram[:-1, :-1] - np.outer(gram[-1, :-1], self._means)
            self._values, self._vectors = np.linalg.eigh(centred)
        self._values = self._values.clip(min=JITTER * self._values.max())

    def solve(self, gradients: Array, penalties: Array) -> Array:
        """Apply the inverse Hessian to `[problems, inputs + 1, outputs]`."""
        by_input = gradients.transpose(0, 2, 1)
        slopes = by_input[..., :-1] - by_input[..., -1:] * self._means
        slopes = self._rotated(slopes, back=False) / (self._values + penalties[:, None, None])
        slopes = self._rotated(slopes, back=True)
        slopes[:, self._fixed] = 0
        intercepts = by_input[..., -1] / self._total - slopes @ self._means
        return np.dstack([slopes, intercepts]).transpose(0, 2, 1)

    def _rotated(self, values: Array, back: bool) -> Array:
        if self._vectors is None:
            return values
        rotation = self._vectors.T if back else self._vectors
        return (values.reshape(-1, len(rotation)) @ rotation).reshape(values.shape)


@dataclass
class RidgePath:
    """Each problem is a summed loss plus `penalty / 2 * |w|^2`, without the intercepts.

    The caller evaluates the losses at `trial`, and passes them to `step`.
    """

    trial: Array  # [problems, inputs + 1, outputs]
    penalties: Array
    _pairs: list[tuple[Array, Array, Array]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.weights, self._gradients = self.trial.copy(), np.zeros_like(self.trial)
        self.restart()

    def restart(self) -> None:
        """Forget the losses so far, as they were sums over other rows."""
        self._objectives = np.full(len(self.trial), np.inf)
        self._lengths = np.ones(len(self.trial))
        self.remaining = np.full(len(self.trial), np.inf)  # what each objective can still gain
        self._pairs.clear()

    def step(self, active: Array, losses: Array, gradients: Array, curvature: Curvature) -> Array:
        """Take the values at `trial[active]`, set the next trials, and tell which were accepted."""
        trial, penalties = self.trial[active], self.penalties[active]
        pulls = penalties[:, None, None] * trial
        pulls[:, -1] = 0
        objectives, gradients = losses + _dot(pulls, trial) / 2, gradients + pulls
        moves, changes = np.zeros((2, *self.trial.shape))
        moves[active], changes[active] = (
            trial - self.weights[active],
            gradients - self._gradients[active],
        )
        bends = _dot(moves, changes) * np.isfinite(self._objectives)
        inverses = np.divide(1, bends, out=np.zeros_like(bends), where=bends > 0)
        self._pairs = [*self._pairs, (moves, changes, inverses)][-MEMORY:]

        accepted = objectives <= self._objectives[active] * (1 + ROUNDING)
        better = active[accepted]
        self.weights[better], self._gradients[better] = trial[accepted], gradients[accepted]
        self._objectives[better] = objectives[accepted]
        self._lengths[active] = np.where(accepted, 1, self._lengths[active] / 2)
        directions = self._directions(active, curvature)
        self.remaining[active] = _dot(directions, self._gradients[active]) / 2
        lengths = self._lengths[active] / np.maximum(
            np.abs(directions).max(axis=(1, 2)) / MAX_STEP, 1
        )
        self.trial[active] = self.weights[active] - lengths[:, None, None] * directions
        return accepted

    def forget_steps(self) -> None:
        """Rely on a fresh Hessian, and on no step but the next."""
        self._pairs.clear()

    def _directions(self, active: Array, curvature: Curvature) -> Array:
        """Run the two-loop recursion."""
        pairs = [[part[active] for part in pair] for pair in self._pairs]
        directions, factors, penalties = self._gradients[active], [], self.penalties[active]
        for move, change, inverse in reversed(pairs):
            factors.append(inverse * _dot(move, directions))
            directions -= factors[-1][:, None, None] * change
        _, change, inverse = pairs[-1]
        excess = inverse * _dot(change, curvature.solve(change, penalties))
        directions = (
            curvature.solve(directions, penalties) / np.where(excess > 0, excess, 1)[:, None, None]
        )
        for (move, change, inverse), factor in zip(pairs, reversed(factors), strict=True):
            directions += (factor - inverse * _dot(change, directions))[:, None, None] * move
        return directions


def _dot(one: Array, other: Array) -> Array:
    return np.einsum("pio,pio->p", one, other)
