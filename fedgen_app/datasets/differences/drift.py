"""Find the columns whose distribution has drifted from the training rows'.

A column has drifted if an effect size is both large and significant: Cohen's d for a mean, and
Cohen's h for a share. Dates move on by nature, and words and pixels have no statistics to compare.
"""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fedgen_app.common.metrics import format_quantity
from fedgen_app.datasets.differences.reference import Reference, shares_of
from fedgen_app.datasets.features.base import Feature, Statistics, as_divisor
from fedgen_app.datasets.features.categorical import UNNAMED, Category, Events
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.datasets.features.numeric import Number, Numeric, Signal, Vector
from fedgen_app.datasets.features.summaries import STD_INDEX
from fedgen_app.datasets.plan import PlannedColumn
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.statistics import SiteStatistics

MIN_EFFECT, ALPHA = 0.3, 0.01  # the second is for all the comparisons of a file together
MIN_SPREAD_RATIO, MIN_SHARE_CHANGE = 2, 0.05
MIN_ROWS, MIN_VALUES_FOR_SPREAD = 10, 200
ZERO_AND_ONE = 0b110  # as `Statistics.codes`
SPREAD_ERROR = 1.1  # of the logarithm of the range between the outer octiles, times the rows' root


class Change(NamedTuple):
    text: str
    effect_size: float
    share_of_rows: float = 1  # that it rests on


def find_drift(schema: Schema, own: SiteStatistics, rows: int) -> dict[str, Change]:
    """Return each drifted column's largest change. `rows` counts the independent ones."""
    if rows < MIN_ROWS:
        return {}
    planned = {each.name: each for each in schema.plan.columns}
    changes = {
        each.name: [
            *_changes(
                each,
                own.features[each.name],
                own.rows,
                schema.references.columns.get(each.name, Reference()),
                planned.get(each.name),
            )
        ]
        for each in schema.latest_features or schema.features
        if each.name in own.features and each.name not in schema.plan.groups
    }
    critical = NormalDist().inv_cdf(1 - ALPHA / 2 / max(sum(map(len, changes.values())), 1))
    error = math.sqrt(1 / rows + 1 / (schema.task.training_rows or math.inf))
    found = {}
    for name, candidates in changes.items():
        clear = [
            each
            for each in candidates
            if each.effect_size >= max(MIN_EFFECT, critical * error / each.share_of_rows**0.5)
        ]
        if clear:
            found[name] = max(clear, key=lambda each: each.effect_size)
    return found


def _changes(
    feature: Feature,
    own: Statistics,
    rows: int,
    reference: Reference,
    column: PlannedColumn | None,
) -> Iterator[Change]:
    if isinstance(feature, Mixed):
        yield from _changes(feature.number, own, rows, reference, column)
        if feature.category:
            yield from _category_changes(feature.category, own, rows)
    elif isinstance(feature, Category):
        feature = feature.named(own.counts)
        yield from _category_changes(feature, own, rows)
        known = {*feature.values, ""}
        unknown = sum(count for value, count in own.counts.items() if value not in known) / rows
        yield _share_change("has a new or rare value", unknown, 0, 1 - sum(feature.mean))
    elif isinstance(feature, Events) and not feature.is_hashed:
        usual, here = reference.vocabulary.shares, shares_of(own.counts)
        for value, share in usual.items():
            yield _share_change(f"is {value!r}", here.get(value, 0), share, noun="its events")
    elif isinstance(feature, Number | Signal | Vector):
        if not (isinstance(feature, Signal) and feature.width - feature.marks_missing == 1):
            usually = feature.mean[-1] if feature.marks_missing else 0  # raw ones count padding
            yield _share_change("is empty", own.missing, usually)
        if own.count and own.missing < 1:
            for each in _number_changes(feature, own, reference, column):
                yield each._replace(share_of_rows=1 - own.missing)


def _category_changes(feature: Category, own: Statistics, rows: int) -> Iterator[Change]:
    unnamed = max(1 - sum(feature.mean), 0)  # the rows whose value was too rare at their site
    for value, share in zip(feature.values, feature.mean, strict=True):
        what = f"is {value!r}" if value else "is empty"
        what = "has one of its hashed values" if value.startswith(UNNAMED) else what
        yield _share_change(what, own.counts.get(value, 0) / rows, share, unnamed)


def _share_change(
    what: str, here: float, usual: float, margin: float = 0, noun: str = "rows"
) -> Change:
    """Compare with the nearest training share, which may be up to `margin` above `usual`."""
    nearest = float(np.clip(here, usual, min(usual + max(margin, 0), 1)))
    size = 2 * abs(math.asin(min(here, 1) ** 0.5) - math.asin(min(nearest, 1) ** 0.5))
    size *= abs(here - nearest) >= MIN_SHARE_CHANGE
    return Change(f"{what} in {here:.0%} of {noun}, against {nearest:.0%} in training", size)


def _number_changes(
    feature: Numeric, own: Statistics, reference: Reference, column: PlannedColumn | None
) -> Iterator[Change]:
    count = min(len(own.mean), feature.width - feature.marks_missing)
    here, usual = np.array(own.mean[:count]), np.array(feature.mean[:count])
    # The larger spread, since a mean's error grows with its own rows'.
    sizes = np.abs(here - usual) / as_divisor(
        np.maximum(feature.scale[:count], np.sqrt(own.variance[:count]))
    )
    if isinstance(feature, Vector):
        size = float(np.sqrt(np.mean(sizes**2)))
        yield Change(f"has moved by {size:.1f} standard deviations on average", size)
        return
    kind = column.type if column else "number"
    is_flag = reference.codes == ZERO_AND_ONE and 0 <= min(*here, *usual) <= max(*here, *usual) <= 1
    if (kind == "boolean" or is_flag) and isinstance(feature, Number):
        yield _share_change("is true" if kind == "boolean" else "is 1", here[0], usual[0])
        return
    scale = " on its log scale" if kind in ("log", "elapsed") else ""
    names = {0: "a mean", STD_INDEX: "a standard deviation within a sequence"}
    for index in range(min(count, len(names))):
        new, old = map(format_quantity, (here[index], usual[index]))
        text = f"has {names[index]} of {new}{scale}, against {old} in training"
        yield Change(text, float(sizes[index]))
    # Tied octiles say nothing of the spread.
    octiles = own.quantiles, reference.quantiles
    has_spread = isinstance(feature, Number) and own.count >= MIN_VALUES_FOR_SPREAD
    if has_spread and all(len({*each}) == 7 for each in octiles):
        ratio = float(np.ptp(own.quantiles) / np.ptp(reference.quantiles))
        size = abs(math.log(ratio)) / SPREAD_ERROR
        size *= not 1 / MIN_SPREAD_RATIO < ratio < MIN_SPREAD_RATIO
        yield Change(f"has {ratio:.2g} times the spread that it had in training", size)
