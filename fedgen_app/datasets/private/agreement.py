"""Agree the task, the columns' types, their scales and their categories from noisy sums.

A category is known by its hash's bucket alone, so no value's name leaves a site. Only the names of
common classes are spelt out, byte by byte, from sums over all the sites.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.normalize import column_key, setting_for
from fedgen_app.config.data import DataSettings, TaskName
from fedgen_app.datasets.cells.sentinels import FAR, FAR_ABOVE, NINES
from fedgen_app.datasets.columns.names import is_named_as_identifier
from fedgen_app.datasets.columns.roles import feature_keys
from fedgen_app.datasets.differences.reference import References
from fedgen_app.datasets.features.base import Feature, Statistics, indicator_scale
from fedgen_app.datasets.features.categorical import Category
from fedgen_app.datasets.features.media import Words
from fedgen_app.datasets.features.numeric import Number
from fedgen_app.datasets.label_statistics import LabelStatistics, agree_regression, agree_survival
from fedgen_app.datasets.plan import check_names, is_pandas_index
from fedgen_app.datasets.private.comparison import Compared, header_questions, site_questions
from fedgen_app.datasets.private.estimates import CERTAIN, Distribution, denoised
from fedgen_app.datasets.private.histograms import (
    WORD,
    ZERO,
    Histogram,
    class_bucket,
    label_bucket,
    spell,
)
from fedgen_app.datasets.private.plans import private_plan
from fedgen_app.datasets.private.references import category_reference, number_reference
from fedgen_app.datasets.questions import Question, raise_questions
from fedgen_app.datasets.rows.labels import OUTCOMES, LabelRule
from fedgen_app.datasets.schema import Schema
from fedgen_app.tasks.class_labels import MANY_CLASSES
from fedgen_app.tasks.classification import Classification
from fedgen_app.tasks.registry import AnyTask

# The most of the budget that each step may take. It takes less once its noise is this share of the
# rows, since the rest then does more good in training.
CLASSES_SHARES, SPELLING_SHARE, LIFE_TABLE_SHARE = (0.01, 0.08), 0.08, 0.04
CENSUS_SHARE, ZOOM_SHARES = 0.1, (0.1, 0.04, 0.02, 0.01)
ENOUGH = 1 / 400
COMPARISON_SHARE, ENOUGH_TO_COMPARE = 0.04, 1 / 40  # the second is of one site's rows
MIN_COVERED = 0.7  # of the rows, by the values of a label that is taken to hold classes
MIN_ROWS, AMPLE_ROWS = 10, 100  # in standard deviations of their count's noise
MAX_FLAG_SCALE = 0.5


class NoisySums(Protocol):
    """Each method returns the sums in rows, and the standard deviation of their noise."""

    def histograms(
        self, histograms: Sequence[Histogram], share: float, enough: float = 0
    ) -> tuple[list[Array], float]: ...

    def by_site(
        self, histograms: Sequence[Histogram], share: float, enough: float, rows: float
    ) -> tuple[dict[str, list[Array]], float]: ...

    def letters(self, buckets: list[int], share: float, enough: float) -> tuple[Array, float]: ...


def agree_privately(
    sums: NoisySums, headers: Mapping[str, list[str]], data: DataSettings
) -> Schema:
    """Return the schema, given the names of each site's columns."""
    columns = {column_key(name): name for header in headers.values() for name in header}
    check_names(data, columns)
    _ask(header_questions(headers, columns, data), data)  # before any budget is spent
    agreement = _Agreement(sums, data)
    classes = agreement.count_classes()
    task_name: TaskName = data.given_task or "classification"
    is_thin = sum(classes.values()) < MIN_COVERED * agreement.rows or len(classes) > MANY_CLASSES
    names = [columns[key] for key in sorted(feature_keys(data, columns, "classification"))]
    label = data.duration or LabelRule.parse(data.label, columns).column
    may_be_number = task_name != "classification" or (is_thin and not data.given_task)
    agreement.take_census([*(n for n in names if not is_pandas_index(n)), *[label] * may_be_number])
    if task_name == "classification" and label in agreement.numbers:
        task_name = "regression"
    identifiers = agreement.leave_out_identifiers(names)
    agreement.zoom()
    features = [each for name in names for each in agreement.feature(name)]
    task = agreement.task(task_name, label, classes)
    types = {each.name: agreement.types[each.name] for each in features}
    plan = private_plan(types, task_name, {name: agreement.sentinels(name) for name in types})
    kept = {each.name for each in features}
    plan.left_out = {
        name: "index" if is_pandas_index(name) else "identifier" if name in identifiers else "noise"
        for name in names
        if name not in kept
    }
    if not features:
        raise FedGenError(f"The noise hides every column. {_too_few(agreement.rows, data)}")
    _ask(agreement.compare_sites(features, task, label, len(headers)), data)
    references = agreement.references(features)
    return Schema(task=task, features=features, steps=None, plan=plan, references=references)  # type: ignore[arg-type]


def _ask(questions: Iterable[Question], data: DataSettings) -> None:
    allowed = set(map(column_key, data.allow_shift))
    raise_questions([e for e in questions if column_key(e.column) not in allowed], data.allow_shift)


@dataclass
class _Agreement:
    sums: NoisySums
    data: DataSettings
    rows: float = 0
    has_bins: bool = False  # with fewer rows, their weights' noise would cost more than they gain
    doubtful: float = 0  # a class of fewer rows may be the noise's own, in one of so many buckets
    types: dict[str, str] = field(default_factory=dict)
    numbers: dict[str, Distribution] = field(default_factory=dict)
    buckets: dict[str, Array] = field(default_factory=dict)
    bucket_noise: float = 0

    def count_classes(self) -> dict[int, float]:
        """Count the rows, and those in each bucket that surely or by the settings holds a class."""
        data, asked = self.data, [Histogram(kind="rows")]
        asked += [Histogram(kind="classes")] * (data.given_task in (None, "classification"))
        for share in CLASSES_SHARES:
            (rows, *found), noise = self.sums.histograms(asked, share)
            self.rows = float(rows[0])
            if self.rows > AMPLE_ROWS * noise:
                self.has_bins = share == CLASSES_SHARES[0]
                break
        if self.rows < MIN_ROWS * noise:
            raise FedGenError(f"The noise would hide all the data. {_too_few(self.rows, data)}")
        self.doubtful = (CERTAIN + 3) * noise
        known = {class_bucket(name, data) for name in self._known_classes}
        return {
            bucket: max(count, 1)
            for counts in found
            for bucket, count in enumerate(counts.tolist())
            if (bucket in known if known else count > (CERTAIN + 1) * noise)
        }

    def take_census(self, names: list[str]) -> None:
        """Find which columns hold numbers, and of about what size."""
        declared = {name: setting_for(name, self.data.types, None) for name in names}
        self.types = {
            name: kind or "number"
            for name, kind in declared.items()
            if kind in (None, "number", "log", "category")
            or (kind == "text" and not self.data.text.model)
        } | {name: "number" for name in names if declared[name] == "boolean"}
        numeric = [name for name, kind in self.types.items() if kind in ("number", "log")]
        asked = [self._histogram("census", name) for name in numeric]
        found, noise = (
            self.sums.histograms(asked, CENSUS_SHARE, ENOUGH * self.rows) if asked else ([], 0)
        )
        for name, census in zip(numeric, found, strict=True):
            numbers = (census[ZERO:] * (census[ZERO:] > CERTAIN * noise)).sum()
            if not declared[name] and census[WORD] > max(numbers, CERTAIN * noise):
                self.types[name] = "category"
            elif distribution := Distribution.from_census(census, noise):
                self.numbers[name] = distribution

    def leave_out_identifiers(self, names: list[str]) -> list[str]:
        """Drop and return the columns that are named as identifiers, unless they seem to be codes.

        No noisy sum shows that values never repeat, so the name and the census must do.
        """
        chosen = set(map(column_key, [*self.data.features, *self.data.types]))
        found = [
            name
            for name in names
            if name in self.numbers
            and not self.numbers[name].are_digits
            and is_named_as_identifier(name)
            and column_key(name) not in chosen
        ]
        for name in found:
            del self.numbers[name]
        return found

    def zoom(self) -> None:
        """Narrow down each number's range. The first step also counts the categories."""
        categories = [name for name, kind in self.types.items() if kind == "category"]
        for share in ZOOM_SHARES:
            names = [name for name, each in self.numbers.items() if not each.is_final]
            asked = [self._histogram("edges", name, self.numbers[name].zoomed()) for name in names]
            asked += [Histogram(kind="buckets", column=name) for name in categories]
            if not asked:
                return
            found, noise = self.sums.histograms(asked, share, ENOUGH * self.rows)
            for name, counts in zip(names, found, strict=False):
                self.numbers[name] = self.numbers[name].updated(counts, noise)
            for name, counts in zip(categories, found[len(names) :], strict=True):
                self.buckets[name] = counts * (counts > (CERTAIN + 0.3) * noise)
                self.bucket_noise = noise
            categories = []

    def feature(self, name: str) -> Iterator[Feature]:
        """Yield the column's feature, if the noise has left enough of it."""
        if self.types.get(name) == "text":
            yield Words(name=name, buckets=self.data.text.buckets)
        elif name in self.buckets and self.buckets[name].any():
            [kept] = self.buckets[name].nonzero()
            shares = (self.buckets[name][kept] / self.rows).clip(max=0.99)
            scaling = {"mean": shares.tolist(), "scale": indicator_scale(shares).tolist()}
            yield Category(name=name, values=[*map(str, kept)], is_hashed=True, **scaling)
        elif found := self.numbers.get(name):
            mean, scale = map(np.atleast_1d, found.moments)
            # A rare flag, if it were standardised, would use up most of its rows' bound.
            scale = np.array([MAX_FLAG_SCALE]) if found.is_flag else scale
            if found.missing:
                share = min(found.missing / self.rows, 0.99)
                mean, scale = np.append(mean, share), np.append(scale, indicator_scale(share))
            flags = {"marks_missing": bool(found.missing), "compresses_tails": True}
            number = Number(name=name, mean=mean.tolist(), scale=scale.tolist(), **flags)  # type: ignore[arg-type]
            if self.has_bins and not found.is_flag:
                number.quantiles = found.quantiles().tolist()
            yield number

    def sentinels(self, name: str) -> tuple[float, ...]:
        if not (found := self.numbers.get(name)):
            return ()
        values, (mean, spread) = np.array(NINES), found.moments
        if self.types[name] == "log":
            values = np.sign(values) * np.log1p(np.abs(values))
        is_far = (values < mean - FAR * spread) | (values > mean + FAR_ABOVE * spread)
        return tuple(np.compress(is_far, NINES).tolist())

    def references(self, features: list[Feature]) -> References:
        error = self.bucket_noise / self.rows
        found = {e.name: category_reference(e, error) for e in features if isinstance(e, Category)}
        numbers = {name: number_reference(each, self.rows) for name, each in self.numbers.items()}
        found |= {each.name: numbers[each.name] for each in features if each.name in numbers}
        return References(columns=found)

    def compare_sites(
        self, features: list[Feature], task: AnyTask, label: str, sites: int
    ) -> Iterator[Question]:
        columns = [
            Compared(
                e.name, Histogram(kind="values", column=e.name, buckets=[*map(int, e.values)]), True
            )
            for e in features
            if isinstance(e, Category)
        ]
        for name, found in self.numbers.items():
            edges = found.edges[1:-1][found.counts[:-1] + found.counts[1:] > 0]
            edges = edges if found.are_digits else np.unique(found.quantiles())
            columns.append(Compared(name, self._histogram("edges", name, edges), found.are_digits))
        if task.has_classes:
            buckets = sorted({label_bucket(name, self.data) for name in task.classes})
            columns.append(Compared(label, Histogram(kind="labels", buckets=buckets), True))
        if sites > 1 and columns:
            asked, rows = [each.histogram for each in columns], self.rows / sites
            found_at = self.sums.by_site(asked, COMPARISON_SHARE, ENOUGH_TO_COMPARE * rows, rows)
            yield from site_questions(columns, *found_at)

    def task(self, name: TaskName, label: str, classes: dict[int, float]) -> AnyTask:
        data, rows = self.data, round(self.rows)
        if name == "classification":
            return Classification.agree([self._name_classes(classes)], data, keep_zeros=False)
        if not (found := self.numbers.get(label)):
            raise FedGenError(f"The noise hides the numbers in '{label}'. {_too_few(rows, data)}")
        if name == "regression":
            mean, spread = found.moments
            numbers = Statistics(0, rows, [mean], [spread**2], quantiles=found.quantiles().tolist())
            statistics = LabelStatistics(numbers=numbers, mean=mean, has_negative=True)
            return agree_regression([statistics], rows, data, private_plan({}), is_linear=False)
        edges = np.unique(found.quantiles().clip(min=0))
        asked = self._histogram("edges", label, edges).model_copy(update={"by_event": True})
        [counts], noise = self.sums.histograms([asked], LIFE_TABLE_SHARE, ENOUGH * self.rows)
        times = np.convolve([0, *edges, 2 * edges[-1] - edges[-2:][0]], [0.5, 0.5], "valid")
        cells = [
            (size, time, float(event))
            for event, sizes in enumerate(counts.reshape(2, -1)[:, 1:])
            for size, time in zip(denoised(sizes, noise, certain=1.5), times, strict=True)
            if size
        ]
        if not any(event for *_, event in cells):
            raise FedGenError(f"The noise hides the events. {_too_few(rows, data)}")
        return agree_survival([LabelStatistics(has_events=True, life_table=cells)], rows, data)

    def _name_classes(self, classes: dict[int, float]) -> dict[str, int]:
        data, buckets = self.data, sorted(classes)
        names: list[str | None] = list(self._known_classes)
        if not names and len(buckets) > 1:
            enough = min(classes.values()) / 80  # which spells a name of 64 bytes
            names = spell(self.sums.letters(buckets, SPELLING_SHARE, enough)[0], buckets, data)
            counts = (classes[each] for each in buckets)
            names = [n for n, rows in zip(names, counts, strict=True) if n or rows > self.doubtful]
        if len(names) < 2 or None in names:
            raise FedGenError(
                f"The noise hides which classes '{data.label}' has. List them in data.classes or, "
                "for a quantity, set data.task: regression."
            )
        return {name: round(classes[class_bucket(name, data)]) for name in names if name}

    @property
    def _known_classes(self) -> Sequence[str]:
        return self.data.classes or (OUTCOMES if LabelRule.parse(self.data.label).operator else ())

    def _histogram(self, kind: str, name: str, edges: Array | None = None) -> Histogram:
        fields = {"kind": kind, "column": name, "type": self.types[name]}
        return Histogram.model_validate(fields | {"edges": [] if edges is None else edges.tolist()})


def _too_few(rows: float, data: DataSettings) -> str:
    count = f"about {max(rows, 0):,.0f} {'people' if data.group else 'rows'}"
    return f"The training sites have {count}. Add data, or raise privacy.epsilon."
