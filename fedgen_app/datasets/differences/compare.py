"""Compare a set of rows with the training sites.

Rows that seem to be in another unit or coding raise a question, and rows that may just be another
population a notice. Only their statistics are needed, so this runs wherever those are.
"""

from collections.abc import Collection, Mapping
from itertools import compress
from statistics import median_low

import numpy as np

from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.common.memo import memoise_last
from fedgen_app.common.normalize import column_key, setting_for
from fedgen_app.config.data import TEST_SUFFIX, DataSettings
from fedgen_app.datasets.differences.categories import (
    class_keys,
    compare_classes,
    compare_hashed,
    compare_values,
)
from fedgen_app.datasets.differences.numbers import MANY_ROWS, NumberComparison, is_alike
from fedgen_app.datasets.differences.reference import (
    Location,
    Reference,
    References,
    Vocabulary,
    spreads_of,
)
from fedgen_app.datasets.features.base import Statistics
from fedgen_app.datasets.features.categorical import UNKNOWN, Categorical, Category
from fedgen_app.datasets.features.packed import PackedStatistics, Scalars, by_columns
from fedgen_app.datasets.features.robust import Matrix
from fedgen_app.datasets.plan import column_names
from fedgen_app.datasets.questions import Answer, Findings, Question
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.statistics import SiteStatistics
from fedgen_app.datasets.table import Kind, Table
from fedgen_app.tasks.base import Task

ALL_MISSING, SELDOM_MISSING, MIN_EMPTY_ROWS, ALPHA = 0.9, 0.5, 3, 1e-3
NEVER_MISSING, RATE_RATIO = 0.01, 1.2


def build_references(schema: Schema, sites: Collection[SiteStatistics]) -> References:
    rows, kinds = [site.rows for site in sites], next(iter(sites)).kinds
    counts = [site.classes for site in sites]
    classes = [{key: each[name] for key, name in class_keys(each).items()} for each in counts]
    labels = [site.label.numbers for site in sites if site.label]
    intervals = [site.interval for site in sites if site.interval]
    by_column = by_columns([site.features for site in sites])
    return References(
        columns={name: Reference.of(by_column(name), rows, kinds[name]) for name in schema.names},
        classes=Vocabulary.of(classes, must_be_equal=True),
        label=Reference.of(labels, rows, "number") if labels else None,
        interval=median_low(intervals) if 2 * len(intervals) > len(sites) else None,
    )


def add_missing_shares(references: References, sites: Collection[SiteStatistics]) -> None:
    """Note the share of each column that is missing over these sites together."""
    rows, kinds = [site.rows for site in sites], next(iter(sites)).kinds
    by_column = by_columns([site.features for site in sites])
    for name, reference in references.columns.items():
        if kinds[name] not in ("events", "words", "pixels"):
            own = by_column(name)
            shares = own.missing if isinstance(own, Scalars) else [each.missing for each in own]
            reference.missing = float(np.dot(shares, rows) / sum(rows))


def compare(
    schema: Schema,
    own: SiteStatistics,
    data: DataSettings,
    site: str,
    new_rows: Table | None = None,
    unused: Collection[str] = (),
) -> Findings:
    """Compare a training site or, with `new_rows`, rows that the model was not trained on."""
    references, found, trains = schema.references, Findings(), new_rows is None
    planned = column_names(schema.plan) or frozenset(schema.names)
    alike = _alike_numbers(own, references) if trains else []
    columns = {name: own.features[name] for name in own.features.keys() - alike}
    compared = planned.intersection(columns).difference(unused, schema.plan.groups)
    varying = [True] * len(alike) + [bool(e.variance[0]) for e in columns.values() if e.count]
    others_vary = 2 * sum(varying) > len(varying)
    for feature in [each for each in schema.features if each.name in compared] if compared else ():
        if not (reference := references.columns.get(name := feature.name)):
            continue
        stats, kind = columns[name], own.kinds[name]
        if kind == "signal":
            found.questions += _check_length(name, stats, reference.length)
        is_new_gap = not trains and reference.most_missing < NEVER_MISSING
        limit = SELDOM_MISSING if is_new_gap and own.rows >= MANY_ROWS else ALL_MISSING
        if stats.missing >= limit:
            found.extend(_check_missing(name, stats, reference, own.rows, data))
        elif isinstance(feature, Categorical):
            found.extend(_check_values(feature, stats, reference, new_rows))
        elif stats.count and (usual := reference.location):
            if is_alike(stats, here := Location.of(stats, kind), reference):
                continue
            rows = min(stats.count, own.rows, own.people or own.rows)
            conversion = _conversion(name, data, site)
            comparison = NumberComparison(
                name, kind, stats, reference, here, usual, trains, rows, others_vary, conversion
            )
            found.extend(comparison.findings())
    if schema.task.has_classes:
        found.extend(_check_classes(schema.task, own.classes, references.classes, data, new_rows))
    elif not (schema.plan.own_past or data.derive):  # then it is compared as a feature, or is none
        found.questions += _check_label_unit(own, references.label, data, site, trains)
    found.questions += _check_rate(own.interval, references.interval, data, trains)
    allowed = set(map(column_key, data.allow_shift))
    found.questions = [each for each in found.questions if column_key(each.column) not in allowed]
    return found.at_site(site)


def _alike_numbers(own: SiteStatistics, references: References) -> list[str]:
    """List a training site's numbers that are mostly filled in and `is_alike`, all at once."""
    if not isinstance(own.features, PackedStatistics) or [*own.features] != [*own.kinds]:
        return []
    stats, (centres, spreads, codes) = own.features.scalars, _usual_numbers(references, own.kinds)
    is_plain = (stats.counts > 0) & (stats.missing < ALL_MISSING) & (stats.outliers == 0)
    is_near = (np.abs(stats.mean - centres) < spreads / 2) & (stats.codes == codes)
    is_as_wide = (spreads / 2 < (own_spreads := spreads_of(stats))) & (own_spreads < 2 * spreads)
    return list(compress(own.kinds, (is_plain & is_near & is_as_wide).tolist()))


@memoise_last
def _usual_numbers(references: References, kinds: Mapping[str, Kind]) -> Matrix:
    """Return the columns' centres, spreads and codes, with zeros where one is not a number."""
    usual = np.zeros((3, len(kinds)))
    for index, (name, kind) in enumerate(kinds.items()):
        if kind == "number" and (each := references.columns.get(name)) and each.location:
            usual[:, index] = each.location.centre, each.location.spread, each.codes
    return usual


def _check_label_unit(
    own: SiteStatistics, reference: Reference | None, data: DataSettings, site: str, trains: bool
) -> list[Question]:
    if not (own.label and (stats := own.label.numbers).count and reference and reference.location):
        return []
    name, rows = data.duration or data.label, min(stats.count, own.people or own.rows)
    here, conversion = Location.of(stats, "number"), _conversion(name, data, site)
    comparison = NumberComparison(
        name, "number", stats, reference, here, reference.location, trains, rows, False, conversion
    )
    return list(filter(None, [comparison.other_unit()]))


def _conversion(name: str, data: DataSettings, site: str) -> tuple[float, float]:
    section = data.sites.get(site) or data.sites.get(site.removesuffix(TEST_SUFFIX), data)
    return (
        setting_for(name, section.factors, setting_for(name, data.factors, 1.0)),
        setting_for(name, section.offsets, setting_for(name, data.offsets, 0.0)),
    )


def _check_missing(
    name: str, own: Statistics, reference: Reference, rows: int, data: DataSettings
) -> Findings:
    usual, recodes = reference.most_missing, [each.recode for each in (data, *data.sites.values())]
    # A column that `recode` has emptied was asked about already.
    if any(None in setting_for(name, each, {}).values() for each in recodes):
        usual = 1
    if usual < SELDOM_MISSING and rows >= MIN_EMPTY_ROWS and usual**rows < ALPHA:
        problem = (
            f"'{name}' is empty in {own.missing:.0%} of the rows, against at most {usual:.0%} at a "
            "training site. Fill it in, or train without it (data.ignore)."
        )
        return Findings(questions=[Question(problem=problem, column=name, may_be_real=True)])
    warning = f"'{name}' is empty or absent, so all missing."
    return Findings.warning(warning) if own.missing == 1 else Findings()


def _check_values(
    feature: Categorical, own: Statistics, reference: Reference, new_rows: Table | None
) -> Findings:
    unknown = None
    if isinstance(feature, Category) and feature.is_hashed:
        return compare_hashed(feature.name, own.counts, reference, feature.named(own.counts).values)
    if new_rows is not None and isinstance(feature, Category):
        values = new_rows.columns[feature.name]
        unknown = int(((feature.prepare(values, None) == UNKNOWN) & (values != "")).sum())
    elif new_rows is not None:
        unknown = sum(own.counts[value] for value in own.counts.keys() - {"", *feature.values})
    known, is_sequence = set(feature.values), not isinstance(feature, Category)
    return compare_values(feature.name, own.counts, reference, known, unknown, is_sequence)


def _check_classes(
    task: Task,
    counts: dict[str, int],
    usual: Vocabulary,
    data: DataSettings,
    new_rows: Table | None,
) -> Findings:
    classes, found = np.array(list(counts), dtype=object), Findings()
    unknown = classes[~task.is_known(task.encode_targets(classes))].tolist()
    if not ((data.classes and not unknown) or data.label_noise):
        found = compare_classes(data.label, counts, usual, new_rows is None)
    rows = sum(counts[name] for name in unknown)
    if new_rows is not None:  # a class may be too rare to name
        is_known = task.is_known(task.encode_targets(new_rows.labels))
        rows = int((~is_known & (new_rows.labels != "")).sum())
    if rows:
        names = join_limited(list(map(repr, unknown)), 4) or "too rare to name"
        warning = (
            f"{pluralize(rows, 'row')} of a class that the model will not know, which count as "
            f"errors: {names}. If a known class is meant ({join_limited(task.classes, 4)}), use "
            "data.recode."
        )
        found.extend(Findings.warning(warning))
    return found


def _check_length(name: str, own: Statistics, usual: int | None) -> list[Question]:
    is_fixed = 0 < own.longest == own.average_length
    if not (usual and is_fixed) or 1 / RATE_RATIO < own.longest / usual < RATE_RATIO:
        return []
    problem = (
        f"'{name}' has {own.longest:,} readings in each row, where most training sites have "
        f"{usual:,}. If its sampling rate differs, resample them."
    )
    return [Question(problem=problem, column=name, may_be_real=True)]


def _check_rate(
    own: float | None, usual: float | None, data: DataSettings, trains: bool
) -> list[Question]:
    if not (own and usual) or 1 / RATE_RATIO < own / usual < RATE_RATIO:
        return []
    name, where = data.time[-1], "at the other sites" if trains else "in training"
    problem = f"its readings are {own:g} apart in '{name}', against {usual:g} {where}."
    factors = (each for each in (1e3, 1e6, 1e-3, 1e-6) if abs(own * each / usual - 1) < 0.05)
    if factor := next(factors, None):
        when = "If its time has another unit"
        answer = Answer(condition=when, setting="factors", column=name, value=factor, by_site=True)
    else:
        too = ", in training too" if own > usual and not trains else ""
        when = f"To read all at the slower rate{too}"
        answer = Answer(condition=when, setting="window.interval", value=max(own, usual))
    return [Question(problem=problem, answers=[answer], column=name, may_be_real=True)]
