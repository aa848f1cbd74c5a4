"""A site describes its training labels, and the server agrees the task from the descriptions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from fedgen_app.common.arrays import Array
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.features.base import Context, Statistics
from fedgen_app.datasets.features.numeric import Number, pool, pool_octiles
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.table import Table
from fedgen_app.tasks.base import RowInfo
from fedgen_app.tasks.microaggregation import cell_means
from fedgen_app.tasks.regression import Regression
from fedgen_app.tasks.survival import MAX_INTERVALS, Survival
from fedgen_app.tasks.survival_counts import time_cells

# In standard deviations: how far a skewed label's mean is above its median, and above 0.
MIN_SKEW, SKEWED_MEAN, HEAVY_MEAN, BOUNDED_MEAN = 0.1, 2, 0.7, 2.5
CEILINGS = {1: 15, 1.5: 100}  # by power, in size-biased means, which many zeros do not lower
EVENTS_PER_INTERVAL = 10
BRIER_TIMES, LAST_QUANTILE = 12, 0.9  # of the follow-up

Size = Annotated[FiniteFloat, Field(ge=0)]


class LabelStatistics(BaseModel):
    """These describe a quantity, or durations. No figure rests on fewer than `data.min-count`."""

    numbers: Statistics = Field(default_factory=Statistics)
    mean: FiniteFloat = 0  # with the outliers, unless they are too few to hide among each other
    has_negative: bool = False
    changes: list[Size] = []  # the mean distance from the latest value, by horizon
    has_events: bool = False
    life_table: list[tuple[Size, Size, Size]] = []  # each cell's rows, time, and event flag

    def is_valid(self, rows: int) -> bool:
        numbers, cells = self.numbers, self.life_table
        fits = sum(size for size, *_ in cells) <= rows and all(event <= 1 for *_, event in cells)
        return fits and numbers.is_valid(rows) and len(numbers.mean) == bool(numbers.count)


def describe_labels(table: Table, context: Context, plan: Plan) -> LabelStatistics:
    labels = table.labels[~np.isnan(table.labels).any(axis=1)]
    if len(labels) < max(len(table), 1):  # rows to predict
        return LabelStatistics()
    values, min_count = labels[:, 0], context.data.min_count
    found = LabelStatistics(numbers=Number.describe(values, replace(context, robust=True)))
    if plan.task == "survival":
        people = table.groups if table.by_people else None
        events, cells = time_cells(labels, RowInfo(people=people, min_cell=min_count))
        means = cell_means(np.column_stack([values, events]), cells)
        found.life_table, found.has_events = [*map(tuple, means.tolist())], bool(labels[:, 1].any())
    elif found.numbers.count:
        found.mean = values.mean() if found.numbers.outliers >= min_count else found.numbers.mean[0]
        found.has_negative = bool(values.min() < 0)
        if table.naive is not None and context.may_share(known := ~np.isnan(table.naive[:, 0, 0])):
            found.changes = np.abs(labels - table.naive[:, 0])[known].mean(axis=0).tolist()
    return found


def agree_regression(
    sites: Sequence[LabelStatistics], rows: int, data: DataSettings, plan: Plan, is_linear: bool
) -> Regression:
    sites = [each for each in sites if each.numbers.count]
    if not sites:
        raise FedGenError(_too_few(data))
    numbers, counts = [each.numbers for each in sites], [each.numbers.count for each in sites]
    _, [centre], [variance] = pool(numbers)
    mean, spread = float(np.average([each.mean for each in sites], weights=counts)), variance**0.5
    if spread <= 1e-12 * abs(centre):
        raise FedGenError(
            f"The label '{data.label}' is {centre:g} in all or nearly all training rows, so there "
            "is nothing to predict. Check data.label."
        )
    octiles = pool_octiles(numbers) or [centre] * 7
    is_bounded = not any(each.has_negative for each in sites) and centre < BOUNDED_MEAN * spread
    is_skewed = centre - octiles[3] > MIN_SKEW * spread or centre < spread
    power = 0.0
    if is_bounded and is_skewed and centre < SKEWED_MEAN * spread and not is_linear:
        power = 1.5 if centre < HEAVY_MEAN * spread and octiles[3] > 0 else 1
    changing = [each for each in sites if each.changes] if plan.own_past and not is_linear else []
    changes = np.mean([each.changes for each in changing], axis=0) if changing else np.zeros(0)
    return Regression(
        training_rows=rows,
        mean=mean,
        spread=spread,
        centre=0 if power else centre,
        scale=mean if power else spread,
        power=power,
        floor=0 if (is_bounded or power) and not is_linear else None,
        ceiling=CEILINGS[power] * (centre + variance / centre) if power else None,
        least_squares=is_linear,
        cuts=sorted({*octiles[1::2]}),
        horizons=data.window.horizons,
        changes=changes.clip(min=1e-3 * spread).tolist(),
    )


def agree_survival(sites: Sequence[LabelStatistics], rows: int, data: DataSettings) -> Survival:
    """Cut time into intervals with equally many events, and take each one's hazard."""
    if not any(each.has_events for each in sites):
        raise FedGenError(
            f"No training row has an event: '{data.label}' is never 1 or yes. With data.duration, "
            "the label says whether the event was seen, as in 'label: status == dead'."
        )
    if not (cells := [cell for each in sites for cell in each.life_table]):
        raise FedGenError(_too_few(data))
    sizes, times, events = np.array(cells).T
    if not times.any():
        raise FedGenError(f"'{data.duration}' is 0 in every training row. Check data.duration.")
    events = sizes * events
    count = int(np.clip(events.sum() // EVENTS_PER_INTERVAL, 1, MAX_INTERVALS))
    # Each cut lies between two cells' times, so that every interval has an event.
    distinct = np.unique(times[events > 0])
    after = distinct.searchsorted(_quantiles(times, events, np.arange(1, count) / count), "right")
    after = np.unique(after[after < len(distinct)])
    cuts = (distinct[after - 1] + distinct[after]) / 2
    starts, ends = np.append(0, cuts), np.append(cuts, np.inf)
    exposures = sizes @ (times[:, None].clip(starts, ends) - starts)
    failures = np.bincount(cuts.searchsorted(times), events, len(starts)).clip(min=1)
    *quartiles, last = _quantiles(
        times, sizes * (times > 0), np.array([0.25, 0.5, 0.75, LAST_QUANTILE])
    )
    # Where most rows are followed to one end, nobody is seen to outlast it.
    step = min(last, 0.99 * times.max()) / BRIER_TIMES
    step -= step % 10 ** (math.floor(math.log10(step)) - 1)
    return Survival(
        training_rows=rows,
        cuts=cuts.tolist(),
        hazards=(failures / exposures).tolist(),
        times=[float(f"{step * (at + 1):.6g}") for at in range(BRIER_TIMES)],
        survival_times=data.survival_times or sorted({float(f"{each:.2g}") for each in quartiles}),
    )


def _quantiles(values: Array, weights: Array, levels: Array) -> Array:
    if not len(levels):
        return levels
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")


def _too_few(data: DataSettings) -> str:
    return (
        f"No site has the {data.min_count} training rows that it needs to describe its labels "
        "(data.min-count)."
    )
