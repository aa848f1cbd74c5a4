"""Features that are rows of numbers: numbers, dates, embeddings and signals.

Each input is standardised by the mean and standard deviation of its values without the outliers.
A missing value becomes the mean. If a training site had any, one more input says which they are.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np

from fedgen_app.datasets.features.base import (
    CODE_BITS,
    Context,
    Inputs,
    Reports,
    Standardised,
    Statistics,
    describe_lengths,
    indicator_scale,
)
from fedgen_app.datasets.features.robust import Matrix, moments, pool_quantiles, quantiles
from fedgen_app.datasets.table import DAY, Sequences, Values
from fedgen_app.datasets.windows import (
    ORDERLESS_SUMMARIES,
    RELATIVE_ROUNDING,
    SPREAD,
    SUMMARIES,
    summarise_sequences,
)

# In standard deviations. One wild value must not overflow the network.
FURTHEST = 100
LINEAR_UP_TO, FURTHEST_COMPRESSED = 4, 16
NUMBERS_AT_ONCE = 2**20
PERIODS = [365.2425 * DAY, 7 * DAY, DAY]
# A cycle is an input once the dates cover it: spread evenly over one, they have this deviation.
COVERS_A_CYCLE, LATEST_DATE = 0.25, 2.5


class Numeric(Standardised):
    marks_missing: bool = False
    compresses_tails: bool = False

    def matrix(self, values: Values, /) -> Matrix:
        """`[rows, inputs]`, with a row of NaN for a missing value."""
        return _as_matrix(values)

    @classmethod
    def describe(cls, values: Values, context: Context) -> Statistics:
        return _described(_as_matrix(values), context)

    @classmethod
    def agree(cls, reports: Reports) -> Self | None:
        scaling = _scaling(reports, [site.missing for site in reports.sites])
        return cls(name=reports.name, **scaling) if scaling else None

    def prepare(self, values: Values, steps: int | None) -> Any:
        return self._inputs(self.matrix(values))

    def _inputs(self, matrix: Matrix) -> Inputs:
        if self.marks_missing:
            matrix = np.concatenate([matrix, np.isnan(matrix).all(-1, keepdims=True)], axis=-1)
        return bounded(self.standardise(matrix), self.compresses_tails)


class Number(Numeric):
    kind: Literal["number"] = "number"

    @classmethod
    def describe(cls, values: Values, context: Context) -> Statistics:
        return describe_block(np.array([values], dtype=np.float64), context)[0]


class Vector(Numeric):
    kind: Literal["vector"] = "vector"


class Date(Numeric):
    """The time itself, and its place in the year, the week and the day.

    A network cannot extrapolate, so a date outside `bounds` counts as the nearer of them, and a
    cycle that the training dates do not cover is left out.
    """

    kind: Literal["date"] = "date"
    periods: list[float] = PERIODS
    bounds: tuple[float, float] | None = None

    def matrix(self, values: Values, /) -> Matrix:
        matrix = _with_cycles(values, self.periods)
        matrix[:, 0] = values.clip(*self.bounds) if self.bounds else values
        return matrix

    @classmethod
    def describe(cls, values: Values, context: Context) -> Statistics:
        return _described(_with_cycles(values, PERIODS), context)

    @classmethod
    def agree(cls, reports: Reports) -> Self | None:
        if not (feature := super().agree(reports)) or not reports.robust:
            return feature
        centre, spread = feature.mean[0], feature.scale[0]
        covered = [spread >= COVERS_A_CYCLE * period for period in PERIODS]
        kept = np.array([True, *covered, *covered, *[True] * feature.marks_missing])
        mean, scale = np.array(feature.mean), np.array(feature.scale)
        # A cycle's inputs lie between -1 and 1. One that hardly varies must not be magnified.
        cycles = slice(1, 1 + 2 * len(PERIODS))
        scale[cycles] = np.where(scale[cycles] < 1e-3, 0, np.maximum(scale[cycles], 0.5))
        changes = {
            "mean": mean[kept].tolist(),
            "scale": scale[kept].tolist(),
            "periods": np.compress(covered, PERIODS).tolist(),
            "bounds": (centre - LATEST_DATE * spread, centre + LATEST_DATE * spread),
        }
        return feature.model_copy(update=changes)


class Signal(Numeric):
    """A sequence of readings: its summaries, or the readings themselves."""

    kind: Literal["signal"] = "signal"
    length: int

    @classmethod
    def describe(cls, values: Sequences, context: Context) -> Statistics:
        rich = context.data.summaries == "rich" and not context.raw
        summaries = summarise_sequences(values, rich)
        statistics = _described(summaries, context)
        if context.data.dataset:  # its published figures, and runs being resumed, use these alone
            del statistics.mean[ORDERLESS_SUMMARIES:], statistics.variance[ORDERLESS_SUMMARIES:]
        if context.raw and statistics.count:
            statistics = _of_readings(values, context)
        spreads = np.sort(summaries[context.first_rows, SPREAD])
        [statistics.quantiles] = quantiles(spreads[None], context.data.min_count)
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


def bounded(standardised: Matrix, compresses_tails: bool) -> Inputs:
    """Limit the inputs. Compressed tails keep their order, but a wild value weighs little."""
    if compresses_tails:
        far = np.abs(standardised) > LINEAR_UP_TO
        beyond = np.log1p(np.abs(standardised[far]) - LINEAR_UP_TO)
        sizes = np.minimum(LINEAR_UP_TO + beyond, FURTHEST_COMPRESSED)
        standardised[far] = np.copysign(sizes, standardised[far])
    inputs = standardised.clip(-FURTHEST, FURTHEST).astype(np.float32)
    inputs[np.isnan(inputs)] = 0
    return inputs


def describe_block(block: Matrix, context: Context) -> list[Statistics]:
    """Describe each number column of `[columns, rows]`."""
    ordered, floor = np.sort(block, axis=1), context.data.min_count
    found = moments(block, ordered, context.robust, protects=floor > 1)
    is_by_row = context.groups is None
    edges = quantiles(
        ordered if is_by_row else np.sort(block[:, context.first_rows], axis=1), floor
    )
    small = (ordered[:, 0] >= -1) & (ordered[range(len(block)), found.count - 1] < CODE_BITS - 1)
    told = []
    for place, (count, outliers, mean, variance) in enumerate(
        zip(*(each.tolist() for each in vars(found).values()), strict=True)
    ):
        own = Statistics(missing=1 - count / block.shape[1])
        enough = count - outliers >= floor and (
            is_by_row or context.enough(~np.isnan(block[place]), min(outliers, floor))
        )
        if enough:
            own.count, own.outliers, own.mean, own.variance = (
                count - outliers,
                outliers,
                [mean],
                [variance],
            )
            own.quantiles = edges[place]
            own.codes = _codes(ordered[place, :count], floor) if small[place] else 0
        told.append(own)
    return told


def pooled_quantiles(reports: Reports) -> list[float]:
    sites = reports.sites
    return pool_quantiles([each.quantiles for each in sites], [each.count for each in sites])


def pool(parts: list[Statistics]) -> tuple[int, Matrix, Matrix]:
    """The count, mean and variance of all the parts' values together."""
    counts, means = [part.count for part in parts], np.array([part.mean for part in parts])
    mean = np.average(means, axis=0, weights=counts)
    variances = np.array([part.variance for part in parts]) + (means - mean) ** 2
    return sum(counts), mean, np.average(variances, axis=0, weights=counts)


def _as_matrix(values: Values) -> Matrix:
    return np.asarray(values, dtype=np.float64).reshape(len(values), -1)


def _with_cycles(seconds: Matrix, periods: list[float]) -> Matrix:
    angles = [2 * np.pi * (seconds % period) / period for period in periods]
    return np.column_stack([seconds, *map(np.sin, angles), *map(np.cos, angles)])


def _codes(ordered: Matrix, floor: int) -> int:
    """Return the whole numbers that occur as bits, or 0 unless all of them are common."""
    if not ordered[len(ordered) // 2].is_integer() or (ordered != np.floor(ordered)).any():
        return 0
    counts = np.bincount(ordered.astype(np.int64) + 1)
    return int((1 << np.flatnonzero(counts)).sum()) if counts[counts > 0].min() >= floor else 0


def _described(matrix: Matrix, context: Context) -> Statistics:
    present = np.isnan(matrix).sum(axis=1) < matrix.shape[1]
    missing = float(1 - present.mean())
    if not context.enough(present):
        return Statistics(missing=missing)
    return replace(_moments(matrix[present], context), missing=missing)


def _moments(matrix: Matrix, context: Context) -> Statistics:
    """Describe `[rows, inputs]` a few inputs at a time, as sorting takes copies."""
    edges = [*range(0, matrix.shape[1], max(1, NUMBERS_AT_ONCE // len(matrix))), matrix.shape[1]]
    blocks = (np.ascontiguousarray(matrix[:, low:high].T) for low, high in pairwise(edges))
    protects = context.data.min_count > 1
    parts = [moments(each, np.sort(each, axis=1), context.robust, protects) for each in blocks]
    return Statistics(
        count=len(matrix),
        mean=np.concatenate([each.mean for each in parts]).tolist(),
        variance=np.concatenate([each.variance for each in parts]).tolist(),
    )


def _of_readings(values: Sequences, context: Context) -> Statistics:
    readings = (piece.flat()[1] for piece in values.pieces())
    parts = [
        _moments(each[~np.isnan(each), None], context)
        for each in readings
        if not np.isnan(each).all()
    ]
    count, mean, variance = pool(parts)
    missing = 1 - count / int(values.lengths.sum())
    return Statistics(missing=missing, count=count, mean=mean.tolist(), variance=variance.tolist())


def _scaling(reports: Reports, missing: list[float]) -> dict[str, Any]:
    if not (told := [site for site in reports.sites if site.count]):
        return {}
    _, mean, variance = pool(told)
    # A constant input has a spread of rounding error, which must not be magnified.
    spread = np.sqrt(variance)
    scale = np.where(spread > RELATIVE_ROUNDING * np.abs(mean), spread, 0 if reports.robust else 1)
    if (share := np.average(missing, weights=reports.rows)) > 0:
        mean, scale = np.append(mean, share), np.append(scale, indicator_scale(share))
    flags = {"marks_missing": bool(share > 0), "compresses_tails": reports.robust}
    return {"mean": mean.tolist(), "scale": scale.tolist(), **flags}
