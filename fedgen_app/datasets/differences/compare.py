"""The one comparison of a set of rows with the training sites.

It asks where the rows seem to be in another unit or coding, and gives a notice where they may just
be another population. It needs only their statistics, so it runs wherever those are.
"""

from collections.abc import Collection
from statistics import median_low

import numpy as np

from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.common.normalize import column_key, setting_for
from fedgen_app.config.data import TEST_SUFFIX, DataSettings
from fedgen_app.datasets.differences.categories import (
    class_keys,
    compare_classes,
    compare_values,
)
from fedgen_app.datasets.differences.numbers import FEWEST_STUCK, NumberComparison, is_alike
from fedgen_app.datasets.differences.reference import Location, Reference, References, Vocabulary
from fedgen_app.datasets.features.base import Statistics
from fedgen_app.datasets.features.categorical import UNKNOWN, Categorical, Category
from fedgen_app.datasets.questions import Answer, Findings, Question
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.statistics import SiteStatistics
from fedgen_app.datasets.table import Table
from fedgen_app.tasks.classification import Classification

ALL_MISSING, SELDOM_MISSING, FEWEST_EMPTY, CHANCE = 0.9, 0.5, 3, 1e-3
NEVER_MISSING, OTHER_RATE = 0.01, 1.2


def references_of(schema: Schema, sites: Collection[SiteStatistics]) -> References:
    rows, kinds = [site.rows for site in sites], next(iter(sites)).kinds
    classes = [
        {key: site.classes[name] for key, name in class_keys(site.classes).items()}
        for site in sites
    ]
    intervals = [site.interval for site in sites if site.interval]
    return References(
        columns={
            name: Reference.of([site.features[name] for site in sites], rows, kinds[name])
            for name in schema.names
        },
        classes=Vocabulary.of(classes, must_be_equal=True),
        interval=median_low(intervals) if 2 * len(intervals) > len(sites) else None,
    )


def compare(
    schema: Schema,
    own: SiteStatistics,
    data: DataSettings,
    site: str,
    new_rows: Table | None = None,
    unused: Collection[str] = (),
) -> Findings:
    """Compare a training site or, with `new_rows`, rows that the model was not trained on."""
    references, found = schema.references, Findings()
    planned = {column.name for column in schema.plan.columns} or set(schema.names)
    told = dict(own.features)
    varying = [bool(each.variance[0]) for each in told.values() if each.count]
    for feature in schema.features:
        name, reference = feature.name, references.columns.get(feature.name)
        if (
            name in unused
            or name in schema.plan.groups
            or name not in planned
            or name not in told
            or not reference
        ):
            continue
        statistics, kind = told[name], own.kinds[name]
        if kind == "signal" and (question := _about_length(name, statistics, reference)):
            found.questions.append(question)
        is_new_gap = new_rows is not None and reference.most_missing < NEVER_MISSING
        if statistics.missing >= (
            SELDOM_MISSING if is_new_gap and own.rows >= FEWEST_STUCK else ALL_MISSING
        ):
            found.extend(_about_emptiness(name, statistics, reference, own.rows, data))
        elif isinstance(feature, Categorical):
            found.extend(_about_values(feature, statistics, reference, new_rows))
        elif statistics.count and reference.location:
            if is_alike(statistics, Location.of(statistics, kind), reference):
                continue
            rows = min(statistics.count, own.rows, own.people or own.rows)
            place, others_vary = Location.of(statistics, kind), 2 * sum(varying) > len(varying)
            comparison = NumberComparison(
                name,
                kind,
                statistics,
                reference,
                place,
                reference.location,
                new_rows is None,
                rows,
                others_vary,
                _conversion(name, data, site),
            )
            found.extend(comparison.findings())
    found.extend(_about_classes(schema.task, own.classes, references.classes, data, new_rows))
    found.questions += _about_rate(own.interval, references.interval, data, new_rows is None)
    allowed = set(map(column_key, data.allow_shift))
    found.questions = [each for each in found.questions if column_key(each.column) not in allowed]
    return found.about(site)


def _conversion(name: str, data: DataSettings, site: str) -> tuple[float, float]:
    section = data.sites.get(site) or data.sites.get(site.removesuffix(TEST_SUFFIX), data)
    return (
        setting_for(name, section.factors, setting_for(name, data.factors, 1.0)),
        setting_for(name, section.offsets, setting_for(name, data.offsets, 0.0)),
    )


def _about_emptiness(
    name: str, own: Statistics, reference: Reference, rows: int, data: DataSettings
) -> Findings:
    usual, recodes = reference.most_missing, [each.recode for each in (data, *data.sites.values())]
    # A column that `recode` has emptied was asked about already.
    if any(None in setting_for(name, each, {}).values() for each in recodes):
        usual = 1
    if usual < SELDOM_MISSING and rows >= FEWEST_EMPTY and usual**rows < CHANCE:
        problem = (
            f"'{name}' is empty in {own.missing:.0%} of the rows, against at most {usual:.0%} at a "
            "training site. Fill it in, or train without it (data.ignore)."
        )
        return Findings(questions=[Question(problem=problem, column=name, may_be_real=True)])
    return (
        Findings.warning(f"'{name}' is empty or absent, so all missing.")
        if own.missing == 1
        else Findings()
    )


def _about_values(
    feature: Categorical, own: Statistics, reference: Reference, new_rows: Table | None
) -> Findings:
    unknown = None
    if new_rows is not None and isinstance(feature, Category):
        values = new_rows.columns[feature.name]
        unknown = int(((feature.prepare(values, None) == UNKNOWN) & (values != "")).sum())
    elif new_rows is not None:
        unknown = sum(
            count for value, count in own.counts.items() if value and value not in feature.values
        )
    return compare_values(feature.name, own.counts, reference, set(feature.values), unknown)


def _about_classes(
    task: Classification,
    counts: dict[str, int],
    usual: Vocabulary,
    data: DataSettings,
    new_rows: Table | None,
) -> Findings:
    classes, found = np.array(list(counts), dtype=object), Findings()
    unknown = classes[task.encode_targets(classes) < 0].tolist()
    if not ((data.classes and not unknown) or data.label_noise):
        found = compare_classes(data.label, counts, usual, new_rows is None)
    rows = sum(counts[name] for name in unknown)
    if new_rows is not None:  # a class may be too rare to name
        rows = int(((task.encode_targets(new_rows.labels) < 0) & (new_rows.labels != "")).sum())
    if rows:
        names = join_limited(list(map(repr, unknown)), 4) or "too rare to name"
        warning = (
            f"{pluralize(rows, 'row')} of a class that the model will not know, which count as "
            f"errors: {names}. If a known class is meant ({join_limited(task.classes, 4)}), use "
            "data.recode."
        )
        found.extend(Findings.warning(warning))
    return found


def _about_length(name: str, own: Statistics, reference: Reference) -> Question | None:
    usual = reference.length
    if (
        not (usual and own.longest == own.average_length)
        or 1 / OTHER_RATE < own.longest / usual < OTHER_RATE
    ):
        return None
    problem = (
        f"'{name}' has {own.longest:,} readings in each row, where most training sites have "
        f"{usual:,}. If its sampling rate differs, resample them."
    )
    return Question(problem=problem, column=name, may_be_real=True) if own.longest else None


def _about_rate(
    own: float | None, usual: float | None, data: DataSettings, trains: bool
) -> list[Question]:
    if not (own and usual) or 1 / OTHER_RATE < own / usual < OTHER_RATE:
        return []
    name, where = data.time[-1], "at the other sites" if trains else "in training"
    problem = f"its readings are {own:g} apart in '{name}', against {usual:g} {where}."
    if factor := next(
        (each for each in (1e3, 1e6, 1e-3, 1e-6) if abs(own * each / usual - 1) < 0.05), None
    ):
        answer = Answer(
            condition="If its time has another unit",
            setting="factors",
            column=name,
            value=factor,
            by_site=True,
        )
    else:
        condition = "To read all at the slower rate" + ", in training too" * (
            own > usual and not trains
        )
        answer = Answer(condition=condition, setting="window.interval", value=max(own, usual))
    return [Question(problem=problem, answers=[answer], column=name, may_be_real=True)]
