"""Recalibrate a model's outputs on one site's rows, and fine-tune a linear layer beneath them.

The new outputs are `slope * (outputs - mean) + mean + shift + columns @ weights`. The slope and the
shift have Cauchy priors on "no change", so a small difference is taken for noise and a clear one
is followed. The weights have a ridge penalty. Without columns this is logistic recalibration
(Cox 1958), or its like for the other tasks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.optimize import minimize

from fedgen_app.common.arrays import Array
from fedgen_app.tasks.base import Task
from fedgen_app.training.pooled_fit import ridge_of

SHIFT_SCALE, SLOPE_SCALE = 0.15, 0.06  # of the priors. The slope's is on its logarithm.
LOG_SLOPES = -3, 2  # so that the order of the outputs is never reversed
PENALTIES = 512, 128, 32, 8, 2, 0.5
CLEAR = 3  # standard errors, by which fine-tuning must lower the cross-validated loss
MAX_STEPS, MIN_DISPERSION = 200, 1e-4


@dataclass(frozen=True)
class Refit:
    """This gives `slope * outputs + intercept + columns @ weights`."""

    slope: float
    shift: Array  # for the mean columns
    weights: Array | None
    means: Array

    @property
    def intercept(self) -> Array:
        return self.shift if self.weights is None else self.shift - self.means @ self.weights

    def apply(self, outputs: Array, columns: Array) -> Array:
        recalibrated = self.slope * outputs + self.intercept
        return recalibrated if self.weights is None else recalibrated + columns @ self.weights


@dataclass(frozen=True)
class Validated:
    """This is a fit to all the rows, with each row's outputs and loss when it was held out."""

    refit: Refit
    outputs: Array
    losses: Array


@dataclass(frozen=True)
class RefitRows:
    """`information` is the share of the rows that count as independent."""

    task: Task
    outputs: Array
    columns: Array  # which may be none
    targets: Array
    information: float = 1

    def cross_validate(self, folds: Array) -> Validated:
        """Recalibrate, and fine-tune too if that clearly lowers the loss of held-out rows."""
        tried = list(self._held_out(folds))
        (_, _, plain), (penalty, outputs, losses) = tried[0], min(tried, key=lambda e: e[2].mean())
        if not is_clearly_lower(losses, plain, self.information):
            penalty, outputs, losses = tried[0]
        return Validated(self.fit(penalty), outputs, losses)

    def fit(self, penalty: float | None) -> Refit:
        task, (rows, width) = self.task, self.outputs.shape
        centre, means = self.outputs.mean(axis=0), self.columns.mean(axis=0)
        columns = self.columns - means if penalty else np.empty((rows, 0))
        centred, ridge = self.outputs - centre, ridge_of(penalty or 0, width)
        weight, scales = self.information / self._dispersion, self._scales
        # Steps in these units change the loss about alike, which the optimiser needs.
        units = (weight * np.square(columns).sum(axis=0) / 4 + ridge)[:, None] ** -0.5

        def unpack(values: Array) -> tuple[float, Array, Array]:
            weights = units * values[1 + width :].reshape(-1, width)
            return np.exp(scales[0] * values[0]), scales[1:] * values[1 : 1 + width], weights

        def objective(values: Array) -> tuple[float, Array]:
            slope, shift, weights = unpack(values)
            outputs = slope * centred + centre + shift + columns @ weights
            losses, errors = (weight * each for each in self._loss_and_slope(outputs))
            by_weights = units * (columns.T @ errors + ridge * weights)
            by_weights[:, task.sloped_outputs :] = 0
            own = values[: 1 + width]
            by_own = scales * np.append(slope * (errors * centred).sum(), errors.sum(axis=0))
            prior = np.log1p(own**2).sum()
            total = losses.sum() + prior + ridge / 2 * np.square(weights).sum()
            return total, np.append(by_own + 2 * own / (1 + own**2), by_weights)

        start = np.zeros(1 + width * (1 + columns.shape[1]))
        bounds = [np.divide(LOG_SLOPES, scales[0]), *[(None, None)] * (len(start) - 1)]
        options = {"maxiter": MAX_STEPS, "ftol": 1e-7}
        found = minimize(objective, start, jac=True, bounds=bounds, options=options)
        slope, shift, weights = unpack(found.x)
        return Refit(
            float(slope), (1 - slope) * centre + shift, weights if penalty else None, means
        )

    def _held_out(self, folds: Array) -> Iterator[tuple[float | None, Array, Array]]:
        """Yield ever weaker penalties, until the loss has risen twice."""
        means: list[float] = []
        splits = [(own, self._subset(~own)) for own in (folds == each for each in np.unique(folds))]
        for penalty in (None, *PENALTIES) if self.columns.size else (None,):
            outputs = np.empty_like(self.outputs)
            for own, others in splits:
                outputs[own] = others.fit(penalty).apply(self.outputs[own], self.columns[own])
            yield penalty, outputs, (losses := self._loss_and_slope(outputs)[0])
            if len(means := [*means, losses.mean()]) > 2 + np.argmin(means):
                return

    def _subset(self, rows: Array) -> "RefitRows":
        parts = {name: getattr(self, name)[rows] for name in ("outputs", "columns", "targets")}
        return replace(self, **parts)

    def _loss_and_slope(self, outputs: Array) -> tuple[Array, Array]:
        given = torch.from_numpy(outputs[:, None]), torch.from_numpy(self.targets)
        losses, slopes = self.task.loss_and_slope(*given)
        return losses[:, 0].numpy(), slopes[:, 0].numpy()

    @cached_property
    def _scales(self) -> Array:
        """Return the priors' scales. Two logits share the shift in their log-odds."""
        width = self.task.outputs
        shift = SHIFT_SCALE / (2**0.5 if self.task.has_classes else 1)
        return np.array([SLOPE_SCALE, *[shift] * width])

    @cached_property
    def _dispersion(self) -> float:
        """Return the errors' variance for a quantity, which makes its loss a likelihood."""
        if not self.task.has_intervals:
            return 1
        losses = self._loss_and_slope(self.outputs)[0]
        return max(2 * float(losses.mean()) / self.task.outputs, MIN_DISPERSION)


def is_clearly_lower(losses: Array, others: Array, information: float) -> bool:
    gains = others - losses
    return bool(gains.mean() > CLEAR * gains.std() / np.sqrt(len(gains) * information))
