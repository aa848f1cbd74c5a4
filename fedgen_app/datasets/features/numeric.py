"""Encode the features that are rows of numbers: numbers, dates, embeddings and signals.

Each input is standardised by the mean and standard deviation of its values without the outliers.
A missing value becomes the mean. If a training site had any, one more input says which they are.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np

from fedgen_app.datasets.features import base
from fedgen_app.datasets.features import summaries as windows
from fedgen_app.datasets.features.base import Context, Inputs, Reports, Standardised, Statistics
from fedgen_app.datasets.features.packed import Scalars
from fedgen_app.datasets.features.quantile_grid import Grid
from fedgen_app.datasets.features.robust import (
    MAX_BINS,
    Matrix,
    moments,
    padded_quantiles,
    quantiles,
)
from fedgen_app.datasets.table import DAY, Sequences, Values

# In standard deviations. One outlier must not overflow the network.
CLIP_AT, LINEAR_CLIP_AT = 100, 1e9
LINEAR_UP_TO, MAX_COMPRESSED = 4, 16
CHUNK_SIZE = 2**20
VARIES = 1e-9  # of the variance over all sites. A site with less has a constant.
PERIODS = [365.2425 * DAY, 7 * DAY, DAY]
# A cycle is an input once the dates cover it: spread evenly over one, they have this deviation.
COVERS_A_CYCLE, LATEST_DATE = 0.25, 2.5


class Numeric(Standardised):
    marks_missing: bool = False
    compresses_tails: bool = False
    clip_at: float = CLIP_AT

    def matrix(self, values: Values, /) -> Matrix:
        """Return `[rows, inputs]`, with a row of NaN for a missing value."""
        return _as_matrix(values)

    @classmethod
    def describe(cls, values: Values, context: Context) -> Statistics:
        return _describe_matrix(_as_matrix(values), context)

    @classmethod
    def agree(cls, reports: Reports) -> Self | None:
        sites = reports.sites
        missing = sites.missing if isinstance(sites, Scalars) else [site.missing for site in sites]
        scaling = _scaling(reports, missing)
        return cls(name=reports.name, **scaling) if scaling else None

    def prepare(self, values: Values, steps: int | None) -> Any:
        return self._inputs(self.matrix(values))

    def _inputs(self, matrix: Matrix) -> Inputs:
        if self.marks_missing:
            matrix = np.concatenate([matrix, np.isnan(matrix).all(-1, keepdims=True)], axis=-1)
        return bounded(self.standardise(matrix), self.compresses_tails, self.clip_at)


class Number(Numeric):
    kind: Literal["number"] = "number"
    quantiles: list[float] = []  # the octiles over all sites, if the network reads bins

    @classmethod
    def agree(cls, reports: Reports) -> Self | None:
        if (feature := super().agree(reports)) and reports.network == "wide-deep":
            # Bins of a number that is constant at each site could only memorise the sites.
            sites = [site for site in reports.sites if site.count]
            if any(site.variance[0] > VARIES * feature.scale[0] ** 2 for site in sites):
                feature.quantiles = pool_octiles(sites)
        return feature

    @classmethod
    def describe(cls, values: Values, context: Context) -> Statistics:
        [found] = describe_block(np.array([values], dtype=np.float64), context).shared()
        return found


class Vector(Numeric):
    kind: Literal["vector"] = "vector"


class Date(Numeric):
    """A date is encoded as the time itself and its phase in the year, the week and the day.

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
        return _describe_matrix(_with_cycles(values, PERIODS), context)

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
    """A signal is a sequence of readings, encoded as its summaries or as the readings."""

    kind: Literal["signal"] = "signal"
    length: int
    lags: int = 0  # inputs that follow the summaries

    @classmethod
    def describe(cls, values: Sequences, context: Context) -> Statistics:
        rich = context.data.summaries == "rich" and not context.raw
        summaries = windows.summarise_sequences(values, rich)
        if context.lags and not context.raw:
            summaries = np.hstack([summaries, windows.lagged_changes(values, context.lags)])
        statistics = _describe_matrix(summaries, context)
        if context.data.dataset:  # its published results, and runs being resumed, use these alone
            kept = windows.ORDERLESS_SUMMARIES
            del statistics.mean[kept:], statistics.variance[kept:]
        if context.raw and statistics.count:
            statistics = _describe_readings(values, context)
        spreads = np.sort(summaries[context.first_rows, windows.STD_INDEX])
        [statistics.quantiles] = quantiles(spreads[None], context.data.min_count)
        return replace(statistics, **base.describe_lengths(values))

    @classmethod
    def agree(cls, reports: Reports) -> Self | None:
        missing = [site.missing for site in reports.sites]
        if steps := reports.steps:  # padding counts as missing
            missing = [1 - (1 - s.missing) * s.average_length / steps for s in reports.sites]
        scaling, length = _scaling(reports, missing), max(site.longest for site in reports.sites)
        lags = 0 if steps else reports.lags
        return cls(name=reports.name, length=length, lags=lags, **scaling) if scaling else None

    def prepare(self, values: Sequences, steps: int | None) -> Any:
        if steps:
            return values
        count = self.width - self.marks_missing - self.lags
        matrix = windows.summarise_sequences(values, rich=count > windows.SUMMARIES)[:, :count]
        if self.lags:
            matrix = np.hstack([matrix, windows.lagged_changes(values, self.lags)])
        return self._inputs(matrix)

    def expand(self, prepared: Any, steps: int | None) -> Inputs:
        return self._inputs(prepared.last(steps, np.nan)[..., None]) if steps else prepared


def bounded(standardised: Matrix, compresses_tails: bool, clip_at: float) -> Inputs:
    """Limit the inputs. Compressed tails keep their order, but an outlier weighs little."""
    if compresses_tails:
        far = np.abs(standardised) > LINEAR_UP_TO
        beyond = np.log1p(np.abs(standardised[far]) - LINEAR_UP_TO)
        sizes = np.minimum(LINEAR_UP_TO + beyond, MAX_COMPRESSED)
        standardised[far] = np.copysign(sizes, standardised[far])
    inputs = standardised.clip(-clip_at, clip_at).astype(np.float32)
    inputs[np.isnan(inputs)] = 0
    return inputs


def describe_block(block: Matrix, context: Context) -> Scalars:
    """Describe each number column of `[columns, rows]`. One with a count of 0 is withheld."""
    ordered, min_count = np.sort(block, axis=1), context.data.min_count
    found = moments(block, ordered, context.robust, hide_rare=min_count > 1)
    is_by_row = context.groups is None
    by_subject = ordered if is_by_row else np.sort(block[:, context.first_rows], axis=1)
    counts, codes = found.count - found.outliers, np.zeros(len(block))
    for index in () if is_by_row else np.flatnonzero(counts >= min_count):
        beyond = min(found.outliers[index], min_count)
        counts[index] *= context.may_share(~np.isnan(block[index]), beyond)
    counts[counts < min_count] = 0
    largest = ordered[np.arange(len(block)), found.count - 1]
    may_be_codes = (ordered[:, 0] >= -1) & (largest < base.CODE_BITS - 1) & (counts > 0)
    for index in np.flatnonzero(may_be_codes):
        codes[index] = _codes(ordered[index, : found.count[index]], min_count)
    missing, edges = 1 - found.count / block.shape[1], padded_quantiles(by_subject, min_count)
    fields = [missing, counts, found.outliers, codes, found.mean, found.variance, edges]
    return Scalars(np.column_stack(fields))


def pool(parts: Sequence[Statistics]) -> tuple[int, Matrix, Matrix]:
    """Return the count, mean and variance of all the parts' values together."""
    if isinstance(parts, Scalars):
        counts, means, within = parts.counts, parts.mean[:, None], parts.variance[:, None]
    else:
        counts, means = np.array([part.count for part in parts]), np.array([p.mean for p in parts])
        within = np.array([part.variance for part in parts])
    mean = np.average(means, axis=0, weights=counts)
    variance = np.average(within + (means - mean) ** 2, axis=0, weights=counts)
    return int(counts.sum()), mean, variance


def pool_octiles(parts: list[Statistics]) -> list[float]:
    """Return the octiles of all the parts' values together, as a secure sum would give them."""
    if len(parts) == 1 and len(parts[0].quantiles) == MAX_BINS - 1:
        return parts[0].quantiles
    _, [mean], [variance] = pool(parts)
    grid, counts = Grid.around(mean, variance**0.5), [each.count for each in parts]
    return grid.octiles(grid.rows_below([each.quantiles for each in parts], counts))


def _as_matrix(values: Values) -> Matrix:
    return np.asarray(values, dtype=np.float64).reshape(len(values), -1)


def _with_cycles(seconds: Matrix, periods: list[float]) -> Matrix:
    angles = [2 * np.pi * (seconds % period) / period for period in periods]
    return np.column_stack([seconds, *map(np.sin, angles), *map(np.cos, angles)])


def _codes(ordered: Matrix, min_count: int) -> int:
    """Return the whole numbers that occur as bits, or 0 unless all of them are common."""
    if not ordered[len(ordered) // 2].is_integer() or (ordered != np.floor(ordered)).any():
        return 0
    counts = np.bincount(ordered.astype(np.int64) + 1)
    return int((1 << np.flatnonzero(counts)).sum()) if counts[counts > 0].min() >= min_count else 0


def _describe_matrix(matrix: Matrix, context: Context) -> Statistics:
    present = np.isnan(matrix).sum(axis=1) < matrix.shape[1]
    missing = float(1 - present.mean())
    if not context.may_share(present):
        return Statistics(missing=missing)
    return replace(_moments(matrix[present], context), missing=missing)


def _moments(matrix: Matrix, context: Context) -> Statistics:
    """Describe `[rows, inputs]` a few inputs at a time, as sorting takes copies."""
    edges = [*range(0, matrix.shape[1], max(1, CHUNK_SIZE // len(matrix))), matrix.shape[1]]
    blocks = (np.ascontiguousarray(matrix[:, low:high].T) for low, high in pairwise(edges))
    robust, hide_rare = context.robust, context.data.min_count > 1
    parts = [moments(each, np.sort(each, axis=1), robust, hide_rare) for each in blocks]
    mean, variance = np.hstack([(each.mean, each.variance) for each in parts]).tolist()
    return Statistics(count=len(matrix), mean=mean, variance=variance)


def _describe_readings(values: Sequences, context: Context) -> Statistics:
    readings = (piece.flat()[1] for piece in values.chunks())
    present = (each[~np.isnan(each), None] for each in readings)
    parts = [_moments(each, context) for each in present if len(each)]
    count, mean, variance = pool(parts)
    missing = 1 - count / int(values.lengths.sum())
    return Statistics(missing=missing, count=count, mean=mean.tolist(), variance=variance.tolist())


def _scaling(reports: Reports, missing: Matrix | list[float]) -> dict[str, Any]:
    sites = reports.sites
    sites = sites[sites.counts > 0] if isinstance(sites, Scalars) else [s for s in sites if s.count]
    if not sites:
        return {}
    _, mean, variance = pool(sites)
    # A constant input has a spread of rounding error, which must not be magnified.
    spread = np.sqrt(variance)
    is_varying = spread > windows.RELATIVE_ROUNDING * np.abs(mean)
    scale = np.where(is_varying, spread, 0 if reports.robust else 1)
    if (share := np.average(missing, weights=reports.rows)) > 0:
        mean, scale = np.append(mean, share), np.append(scale, base.indicator_scale(share))
    flags: dict[str, Any] = {"marks_missing": bool(share > 0), "compresses_tails": reports.robust}
    if reports.network == "linear":  # its coefficients hold for the numbers as they are
        flags |= {"compresses_tails": False, "clip_at": LINEAR_CLIP_AT}
    return {"mean": mean.tolist(), "scale": scale.tolist(), **flags}
