"""Features that are rows of numbers: numbers, dates, embeddings and signals.

A missing value becomes the mean. If a training site had any, one more input says which they are.
"""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from fedgen_app.datasets.cells.dates import DAY
from fedgen_app.datasets.features.base import (
    Context,
    Inputs,
    Reports,
    Standardised,
    Statistics,
    describe_lengths,
    indicator_scale,
)
from fedgen_app.datasets.table import Sequences, Values
from fedgen_app.datasets.windows import (
    ORDERLESS_SUMMARIES,
    RELATIVE_ROUNDING,
    SUMMARIES,
    summarise_sequences,
)

Matrix = NDArray[np.float64]

# In standard deviations. One wild value must not overflow the network.
FURTHEST = 100
PERIODS = (365.2425 * DAY, 7 * DAY, DAY)


class Numeric(Standardised):
    marks_missing: bool = False

    @staticmethod
    def matrix(values: Values, /) -> Matrix:
        """`[rows, inputs]`, with a row of NaN for a missing value."""
        return np.asarray(values, dtype=np.float64).reshape(len(values), -1)

    @classmethod
    def describe(cls, values: Values, context: Context) -> Statistics:
        return _described(cls.matrix(values), context)

    @classmethod
    def agree(cls, reports: Reports) -> Self | None:
        scaling = _scaling(reports, [site.missing for site in reports.sites])
        return cls(name=reports.name, **scaling) if scaling else None

    def prepare(self, values: Values, steps: int | None) -> Any:
        return self._inputs(self.matrix(values))

    def _inputs(self, matrix: Matrix) -> Inputs:
        if self.marks_missing:
            matrix = np.concatenate([matrix, np.isnan(matrix[..., :1])], axis=-1)
        return bounded(self.standardise(matrix))


class Number(Numeric):
    kind: Literal["number"] = "number"


class Vector(Numeric):
    kind: Literal["vector"] = "vector"


class Date(Numeric):
    """The time itself, and its place in the year, the week and the day."""

    kind: Literal["date"] = "date"

    @staticmethod
    def matrix(values: Values, /) -> Matrix:
        angles = [2 * np.pi * (values % period) / period for period in PERIODS]
        return np.column_stack([values, *np.sin(angles), *np.cos(angles)])


class Signal(Numeric):
    """A sequence of readings: its summaries, or the readings themselves."""

    kind: Literal["signal"] = "signal"
    length: int

    @classmethod
    def describe(cls, values: Sequences, context: Context) -> Statistics:
        rich = context.data.summaries == "rich" and not context.raw
        statistics = _described(summarise_sequences(values, rich), context)
        if context.data.dataset:  # its published figures, and runs being resumed, use these alone
            del statistics.mean[ORDERLESS_SUMMARIES:], statistics.variance[ORDERLESS_SUMMARIES:]
        if context.raw and statistics.count:
            readings = (piece.flat()[1] for piece in values.pieces())
            parts = [
                _moments(each[~np.isnan(each), None])
                for each in readings
                if not np.isnan(each).all()
            ]
            count, mean, variance = pool(parts)
            missing = 1 - count / int(values.lengths.sum())
            statistics = Statistics(
                missing=missing, count=count, mean=mean.tolist(), variance=variance.tolist()
            )
        return replace(statistics, **describe_lengths(values))

    @classmethod
    def agree(cls, reports: Reports) -> Self | None:
        missing = [site.missing for site in reports.sites]
        if steps := reports.steps:  # padding counts as missing
            missing = [
                1 - (1 - site.missing) * site.average_length / steps for site in reports.sites
            ]
        scaling, length = _scaling(reports, missing), max(site.longest for site in reports.sites)
        return cls(name=reports.name, length=length, **scaling) if scaling else None

    def prepare(self, values: Sequences, steps: int | None) -> Any:
        if steps:
            return values
        count = self.width - self.marks_missing
        return self._inputs(summarise_sequences(values, rich=count > SUMMARIES)[:, :count])

    def expand(self, prepared: Any, steps: int | None) -> Inputs:
        return self._inputs(prepared.last(steps, np.nan)[..., None]) if steps else prepared


def bounded(standardised: Matrix) -> Inputs:
    inputs = standardised.clip(-FURTHEST, FURTHEST).astype(np.float32)
    inputs[np.isnan(inputs)] = 0
    return inputs


def pool(parts: list[Statistics]) -> tuple[int, Matrix, Matrix]:
    """The count, mean and variance of all the parts' values together."""
    counts, means = [part.count for part in parts], np.array([part.mean for part in parts])
    mean = np.average(means, axis=0, weights=counts)
    variances = np.array([part.variance for part in parts]) + (means - mean) ** 2
    return sum(counts), mean, np.average(variances, axis=0, weights=counts)


def _described(matrix: Matrix, context: Context) -> Statistics:
    present = ~np.isnan(matrix[:, 0])
    if not context.enough(present):
        return Statistics(missing=float(1 - present.mean()))
    return _moments(matrix[present], missing=float(1 - present.mean()))


def _moments(matrix: Matrix, missing: float = 0) -> Statistics:
    mean, variance = matrix.mean(axis=0).tolist(), matrix.var(axis=0).tolist()
    return Statistics(missing=missing, count=len(matrix), mean=mean, variance=variance)


def _scaling(reports: Reports, missing: list[float]) -> dict[str, Any]:
    if not (told := [site for site in reports.sites if site.count]):
        return {}
    _, mean, variance = pool(told)
    # A constant input has a spread of rounding error, which must not be magnified.
    spread = np.sqrt(variance)
    scale = np.where(spread > RELATIVE_ROUNDING * np.abs(mean), spread, 1)
    if (share := np.average(missing, weights=reports.rows)) > 0:
        mean, scale = np.append(mean, share), np.append(scale, indicator_scale(share))
    return {"mean": mean.tolist(), "scale": scale.tolist(), "marks_missing": bool(share > 0)}
