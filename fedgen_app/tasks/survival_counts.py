"""Compute survival metrics from sums, and from cells of rows with similar times and risks.

A site counts its own concordant pairs exactly. Pairs between sites, and the Kaplan-Meier curves,
come from the cells.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.metrics import metric_of
from fedgen_app.tasks.base import Metrics, RowInfo
from fedgen_app.tasks.intervals import (
    cluster_codes,
    confidence_interval,
    widen_over_sites,
    without_each_block,
)
from fedgen_app.tasks.life_tables import concordance, kaplan_meier, survival_at
from fedgen_app.tasks.microaggregation import cell_means, cut_into_cells, without_small_counts

MAX_RISK_CELLS, MAX_TIME_CELLS = 12, 40
GROUPS = ("Low", "Middle", "High")
MAX_STEPS = 60
# A cell's columns. The risk is a logarithm, and a predicted survival for each time comes last.
ROWS, TIME, EVENT, RISK, SQUARED_RISK, IS_ROUNDED, SURVIVAL = range(7)


def count_shapes(times: int) -> dict[str, tuple[int, ...]]:
    return {
        "sizes": (3,),  # the rows, the clusters, and the parts that were added up
        "pairs": (2, 2),  # concordant and comparable within sites: exactly, and as the cells say
        "variance": (1,),  # over clusters, of the C-index's numerator
        "brier": (3, times),  # the summed errors of the model and of the baseline, and the rows
        "cells": (SURVIVAL + times,),
    }


def time_cells(
    labels: Array, info: RowInfo, risks: Array | None = None
) -> tuple[Array, list[Array]]:
    """Return the events without any small count, and cells that are all events or all censored."""
    times, events = labels[:, 0], without_small_counts(labels[:, 1] > 0, info.min_cell, labels)
    cells = []
    for rows in (np.flatnonzero(events), np.flatnonzero(~events)):
        count = min(round(math.sqrt(len(rows) / info.min_cell)), MAX_RISK_CELLS)
        for part in [rows] if risks is None else cut_into_cells(risks, rows, info, count):
            cells += cut_into_cells(times, part, info, MAX_TIME_CELLS)
    # Where a few people hold all the events, the others alone would seem to survive.
    return events, cells if sum(map(len, cells)) == len(labels) else []


def count_pairs(times: Array, events: Array, risks: Array, units: Array) -> tuple[Array, float]:
    """Return the concordant and the comparable pairs, and the former's variance over the units."""
    by_row = concordance(times, events, risks, np.ones(len(times)))
    pairs = by_row.sum(axis=1) / 2
    influences = np.bincount(units, by_row[0] - pairs[0] / max(pairs[1], 1) * by_row[1])
    return pairs, float(influences @ influences)


def site_counts(labels: Array, risks: Array, survival: Array, info: RowInfo) -> Arrays:
    (times, events), rows = labels.T, len(labels)
    exact, variance = count_pairs(times, events, risks, units := cluster_codes(info.clusters, rows))
    shown, members = time_cells(labels, info, risks)
    is_rounded = not members or (shown != events).any()
    columns = [times, shown, risks, risks**2, np.full(rows, is_rounded), survival]
    cells = cell_means(np.column_stack(columns), members)
    return {
        "sizes": np.array([rows, units.max() + 1, 1]),
        "pairs": np.array([exact, _pairs_between(cells)]),
        "variance": np.array([variance]),
        "cells": cells,
    }


def integral(values: Array, reached: Array) -> Array:
    """Average along evenly spaced times, by the trapezoidal rule, as far as they are reached."""
    ends = reached[..., 1:] * 1.0
    weights = reached * 1e-9
    weights[..., 1:] += ends
    weights[..., :-1] += ends
    return (values * weights).sum(axis=-1) / weights.sum(axis=-1).clip(min=1e-12)


@dataclass(frozen=True)
class SurvivalCounts:
    counts: Arrays
    times: Array

    @property
    def rows(self) -> int:
        return int(self.counts["sizes"][0])

    @property
    def events(self) -> int:
        return round(float(self.counts["cells"][:, ROWS] @ self.counts["cells"][:, EVENT]))

    @cached_property
    def c_index(self) -> float | None:
        pairs, coarse = self.counts["pairs"]
        if self.counts["sizes"][2] > 1:
            pairs = pairs + _pairs_between(self.counts["cells"]) - coarse
        return float(np.clip(pairs[0] / pairs[1], 0, 1)) if pairs[1] > 0.5 else None

    def intervals(
        self, sites: Sequence[Arrays], score_of: Callable[[list[Arrays]], float | None]
    ) -> Metrics:
        if (score := self.c_index) is None:
            return {"c_index_interval": None, "c_index_interval_over": None}
        rows, clusters, parts = self.counts["sizes"].tolist()
        comparable = max(self.counts["pairs"][0, 1], 1)
        events = max(self.events, comparable * parts / rows, 1)
        # A single event shows no spread, and its rank could be any.
        variance = max(self.counts["variance"][0] / comparable**2, 1 / 12 / events**2)
        interval = confidence_interval(score, variance, max(int(clusters), 2))
        without = list(map(score_of, without_each_block(sites)))
        wider = widen_over_sites(interval, score, without, metric_of("c_index"))
        over = "sites" if wider else "groups" if clusters < rows else "rows"
        return {"c_index_interval": wider or interval, "c_index_interval_over": over}

    def brier_scores(self) -> Metrics:
        """Return the Brier scores, beside those of giving every row the training rows' curve."""
        rows = self.counts["brier"][2]
        reached, (scores, baselines) = rows > 0, self.counts["brier"][:2] / rows.clip(min=1)
        columns = np.column_stack([self.times, scores, baselines])[reached].tolist()
        keys = ("time", "brier", "baseline")
        return {
            "integrated_brier": float(integral(scores, reached)),
            "baseline_brier": float(integral(baselines, reached)),
            "brier_by_time": [dict(zip(keys, each, strict=True)) for each in columns],
        }

    def risk_groups(self) -> dict[str, Metrics]:
        """Return the Kaplan-Meier curve and the mean prediction for each third of the risks.

        A cell is shared between groups as if its risks were evenly spread.
        """
        if not len(cells := self.counts["cells"]):
            return {}
        sizes, risks = cells[:, ROWS], cells[:, RISK]
        reach = math.sqrt(3) * _deviations(cells) + 1e-9

        def below(share: float) -> Array:
            low, high = (risks - reach).min(), (risks + reach).max()
            for _ in range(40):
                parts = (((low + high) / 2 - risks) / reach / 2 + 0.5).clip(0, 1)
                is_short = sizes @ parts < share * sizes.sum()
                low, high = ((low + high) / 2, high) if is_short else (low, (low + high) / 2)
            return parts.round(6)

        edges = [0 * sizes, *(below(at / len(GROUPS)) for at in range(1, len(GROUPS))), sizes**0]
        shares = (high - low for low, high in pairwise(edges))
        groups = zip(GROUPS, (sizes * each for each in shares), strict=True)
        return {
            name: self._group(cells[own > 0], own[own > 0]) for name, own in groups if own.any()
        }

    def _group(self, cells: Array, weights: Array) -> Metrics:
        curve = _curve(cells, weights)
        reached = self.times <= curve[0][-1]
        drops = np.flatnonzero(np.diff(curve[1], prepend=1))
        steps = np.union1d(drops[:: len(drops) // MAX_STEPS + 1], [len(curve[0]) - 1])
        return {
            "rows": round(weights.sum()),
            "events": round(float(weights @ cells[:, EVENT])),
            "curve": np.column_stack(curve)[steps].tolist(),
            "times": self.times[reached].tolist(),
            "observed": survival_at(curve, self.times[reached]).tolist(),
            "predicted": (weights @ cells[:, SURVIVAL:] / weights.sum())[reached].tolist(),
        }


def _curve(cells: Array, weights: Array) -> tuple[Array, Array]:
    return kaplan_meier(cells[:, TIME], cells[:, EVENT], weights)


def _deviations(cells: Array) -> Array:
    return np.sqrt((cells[:, SQUARED_RISK] - cells[:, RISK] ** 2).clip(min=0))


def _pairs_between(cells: Array) -> Array:
    """Count pairs with each cell as two halves, a deviation above and below its mean risk.

    Whole cells would agree too well with their times.
    """
    if not len(cells := cells[cells[:, IS_ROUNDED] == 0]):
        return np.zeros(2)
    risks = np.concatenate([cells[:, RISK] + sign * _deviations(cells) for sign in (-1, 1)])
    halves = np.vstack([cells, cells])
    by_half = concordance(halves[:, TIME], halves[:, EVENT], risks.round(6), halves[:, ROWS] / 2)
    return by_half.sum(axis=1).clip(min=0) / 2
