"""Compute regression metrics from sums over each site's rows. Labels here are standardised."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.metrics import metric_of
from fedgen_app.tasks import residuals
from fedgen_app.tasks.base import Metrics, RowInfo
from fedgen_app.tasks.baselines import BASELINES, NAIVE, baseline_metrics, baseline_sums
from fedgen_app.tasks.intervals import (
    cluster_codes,
    confidence_interval,
    widen_over_sites,
    without_each_block,
)
from fedgen_app.tasks.microaggregation import cell_means, cut_into_cells, merge_cells

MAX_CELLS, BINS_SHOWN, MIN_BIN_ROWS, ERROR_BINS = 60, 15, 10, 25
ROUNDING = 1e-12  # a variance below this share of the mean square is none

Horizons = int | slice


def count_shapes(horizons: int) -> dict[str, tuple[int, ...]]:
    by_baseline = (len(BASELINES), horizons, 3)
    return {
        "sizes": (3,),  # the rows, the clusters, and the rows behind the labels' sums
        "errors": (4, horizons),  # absolute, squared, within the interval, and its width
        "mean": (1,),
        "squares": (1,),
        "variances": (2,),  # over clusters, of the summed absolute error and of R²'s numerator
        "absolute": by_baseline,
        "squared": by_baseline,
        "histogram": (residuals.BINS,),  # of the errors at the first horizon
        "cells": (5,),  # the rows, and their mean prediction, bounds and label
    }


def is_covered(labels: Array, lower: Array, upper: Array) -> Array:
    return (lower <= labels + 1e-6) & (labels - 1e-6 <= upper)


def error_counts(bounds: Array, labels: Array, mean: float, info: RowInfo) -> Arrays:
    """Sum up predictions with their bounds, `[rows, horizons, 3]`, against their labels.

    A site with too few rows for a cell sends only the size of their errors. The labels' own sums
    are of the first horizon, as those of two would differ by single readings.
    """
    predicted, lower, upper = np.moveaxis(bounds, 2, 0)
    errors, rows = predicted - labels, len(labels)
    shown = np.arange(rows * info.fills_a_cell(np.arange(rows)))
    covered = is_covered(labels, lower, upper)
    guesses = np.full((rows, len(BASELINES), labels.shape[1]), mean if len(shown) else np.nan)
    guesses[:, : len(NAIVE)] = np.nan if info.naive is None else info.naive
    misses, exists = guesses - labels[:, None], ~np.isnan(guesses)
    misses[:, len(NAIVE) :] = misses[:, len(NAIVE) :, :1]

    units = cluster_codes(info.clusters, rows)
    absolute, squared = np.abs(errors).mean(axis=1), np.square(errors).mean(axis=1)
    spread = np.square(labels - labels.mean(axis=0)).mean(axis=1)
    explained = spread * squared.sum() / spread.sum() if spread.any() else squared.mean()
    influences = (
        np.bincount(units, each) for each in (absolute - absolute.mean(), squared - explained)
    )
    cells = cut_into_cells(predicted[:, 0], shown, info, MAX_CELLS)
    return {
        "sizes": np.array([rows, units.max() + 1, len(shown)]),
        "errors": np.sum(
            [np.abs(errors), errors**2, covered, (upper - lower) * bool(len(shown))], axis=1
        ),
        "mean": labels[shown, :1].sum(axis=0),
        "squares": np.square(labels[shown, :1]).sum(axis=0),
        "variances": np.array([each @ each for each in influences]),
        "absolute": baseline_sums(np.abs(errors), np.abs(misses), exists),
        "squared": baseline_sums(errors**2, misses**2, exists),
        "histogram": residuals.histograms(errors[shown, :1])[0],
        "cells": cell_means(np.column_stack([bounds[:, 0], labels[:, 0]]), cells),
    }


@dataclass(frozen=True)
class RegressionCounts:
    counts: Arrays
    centre: float
    scale: float

    @property
    def rows(self) -> int:
        return int(self.counts["sizes"][0])

    def variance(self) -> float:
        rows = max(self.counts["sizes"][2], 1)
        mean, squares = (self.counts[key][0] / rows for key in ("mean", "squares"))
        variance = float(squares - mean**2)
        return variance if variance > ROUNDING * squares else 0

    def r2(self, horizons: Horizons = slice(None)) -> float | None:
        variance = self.variance()
        return 1 - self._means(horizons)[1] / variance if variance else None

    def at(self, horizons: Horizons) -> Metrics:
        """Return the metrics of one horizon, or of all together."""
        absolute, squared, covered, width = self._means(horizons)
        shown = int(self.counts["sizes"][2])
        chosen = horizons if isinstance(horizons, slice) else [horizons]
        found = baseline_metrics(self.counts["absolute"][:, chosen], "mae", self.scale)
        for name, each in baseline_metrics(self.counts["squared"][:, chosen], "mse").items():
            found[name]["rmse"] = self.scale * math.sqrt(each["mse"])
            found[name]["r2"] = 1 - each["mse"] / v if (v := self.variance()) else None
        return {
            "mae": self.scale * absolute,
            "rmse": self.scale * math.sqrt(squared),
            "r2": self.r2(horizons),
            "interval_coverage": covered,
            "interval_width": self.scale * width * self.rows / shown if width else None,
            "baselines": found,
        }

    def intervals(
        self, sites: Sequence[Arrays], r2_of: Callable[[list[Arrays]], float | None]
    ) -> Metrics:
        """Return the 95% intervals, by the delta method over groups or rows, and over `sites`."""
        rows, clusters, _ = self.counts["sizes"].tolist()
        absolute, squared = (self.counts["variances"] / rows**2).tolist()
        mae, units = self.scale * self._means(slice(None))[0], max(int(clusters), 2)
        mae_interval = confidence_interval(mae, absolute * self.scale**2, units, metric_of("mae"))
        found = {"mae_interval": mae_interval, "r2_interval": None, "r2_interval_over": None}
        if (r2 := self.r2()) is None:
            return found
        interval = confidence_interval(r2, squared / self.variance() ** 2, units, metric_of("r2"))
        without = list(map(r2_of, without_each_block(sites)))
        wider = widen_over_sites(interval, r2, without, metric_of("r2"))
        over = "sites" if wider else "groups" if clusters < rows else "rows"
        return found | {"r2_interval": wider or interval, "r2_interval_over": over}

    def pictures(self) -> Metrics:
        """Return the labels in bins of similar predictions, and the errors' histogram."""
        if not self.counts["histogram"].any():
            return {"by_prediction": None, "error_histogram": None}
        bins = merge_cells(self.counts["cells"], max(min(BINS_SHOWN, self.rows // MIN_BIN_ROWS), 1))
        bins[:, 1:] = bins[:, 1:] * self.scale + self.centre
        edges, shares = residuals.even_bins(self.counts["histogram"], ERROR_BINS)
        keys = ("predicted", "lower", "upper", "observed")
        return {
            "by_prediction": [
                {"rows": int(rows)} | dict(zip(keys, means, strict=True))
                for rows, *means in bins.tolist()
            ],
            "error_histogram": {"edges": (edges * self.scale).tolist(), "shares": shares.tolist()},
        }

    def _means(self, horizons: Horizons) -> list[float]:
        return list(
            (self.counts["errors"][:, horizons].reshape(4, -1).mean(1) / self.rows).tolist()
        )
