"""Read a new file or frame as the model's training files were read."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Indices
from fedgen_app.common.errors import CellError, FedGenError, closest, suggest
from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.common.normalize import column_key, normalize_text
from fedgen_app.config.data import CONVERSIONS, DataSettings, ReadSettings
from fedgen_app.config.sources import change_data
from fedgen_app.datasets.columns.findings import read_columns
from fedgen_app.datasets.columns.parsing import Parsing
from fedgen_app.datasets.columns.reports import label_questions
from fedgen_app.datasets.columns.roles import role_columns
from fedgen_app.datasets.differences.compare import compare
from fedgen_app.datasets.features.base import Feature
from fedgen_app.datasets.features.numeric import Signal
from fedgen_app.datasets.files.columnar import read_frame
from fedgen_app.datasets.files.locate import find_sources, site_aliases
from fedgen_app.datasets.files.read import read_source
from fedgen_app.datasets.files.sheet import Sheet
from fedgen_app.datasets.plan import Plan, PlannedColumn
from fedgen_app.datasets.questions import Question, raise_questions
from fedgen_app.datasets.rows.clusters import known_clusters
from fedgen_app.datasets.rows.conditions import passing_rows
from fedgen_app.datasets.rows.examples import Examples
from fedgen_app.datasets.rows.forecast_times import forecast_times
from fedgen_app.datasets.rows.labels import LabelRule
from fedgen_app.datasets.rows.learnt_period import at_other_times
from fedgen_app.datasets.rows.records import Records
from fedgen_app.datasets.rows.site_file import ONLY_BLANKS, SiteFile, build_request
from fedgen_app.datasets.rows.timeline import Timeline
from fedgen_app.datasets.statistics import SiteStatistics, describe_table
from fedgen_app.datasets.table import Table, is_empty
from fedgen_app.inference.frames import lost_by_pandas
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.tasks.base import Task

OFTEN_EMPTY = 0.2
ROWS_DESCRIBED = 20_000
Section = TypeVar("Section", bound=ReadSettings)


@dataclass
class NewRows:
    """This reads and checks the rows in `source`, which is a path or a pandas frame."""

    model: SavedModel
    source: Any
    client: str | None
    overrides: Mapping[str, Any]
    labelled: bool
    is_test: bool = False  # then a forecast leaves out the times that it learnt from

    @cached_property
    def examples(self) -> Examples:
        self._check_columns()
        examples = self._timeline.examples(self._plan, self.labelled)
        if not len(examples):
            window = self._data.window
            length = window.length and (window.span if self.labelled else window.length)
            need = f"{length} rows in a row" if length else "rows"
            need += " with a label" if self.labelled else ""
            notices = " ".join(each[0].upper() + each[1:] for each in self._timeline.notices)
            raise FedGenError(
                f"{self._file.sheet.source} has no {self._data.noun} to use. It needs {need}. "
                f"{notices}".strip()
            )
        if self.is_test:
            examples, found = at_other_times(self._timeline, examples, self.model.schema.plan)
            self._timeline.notices += found
        return examples

    @cached_property
    def table(self) -> Table:
        return self.examples.table(self._plan, self._data)

    @property
    def task(self) -> Task:
        """Return the model's task, with any other times that this call asks for."""
        task, times = self.model.schema.task, self._data.survival_times
        return task.model_copy(update={"survival_times": times}) if times else task

    @property
    def latest(self) -> NDArray[Any] | None:
        """Return the values that the forecasts start from, if the model is of that kind."""
        return self.model.schema.task.starting_values(self.table.latest, len(self.table))

    @property
    def row_numbers(self) -> Indices:
        """Return each example's last row, counted from 1, as rows such as totals are skipped."""
        return self._file.sheet.rows[self.examples.last_rows]

    def has(self, name: str) -> bool:
        return self._file.has(name)

    def as_categories(self, name: str, parsing: Parsing) -> NDArray[Any]:
        return np.asarray(self._file.read(name, "category", parsing))

    def identifiers(self) -> dict[str, NDArray[Any]]:
        """Return the columns by which a user can tell which row, window or trace each one is."""
        file, last = self._file, self.examples.last_rows
        names = self._data.case or [*self._row_ids, *self._role_columns]
        if Path(file.sheet.source).is_dir() and file.has("image"):
            names = ["image"]
        columns = map(file.column, filter(file.has, names))
        found = {each.name: each.texts(normalize_text, ONLY_BLANKS)[last] for each in columns}
        if self._data.window.length:
            found["first_row"] = file.sheet.rows[self.examples.first_rows]
            found["last_row"] = self.row_numbers
        return found | forecast_times(self._timeline, self.examples)

    def check(self) -> list[str]:
        """Raise one error with every question about the rows, or else return the notices."""
        try:
            records = self.examples.records
        except CellError as error:
            raise_questions([Question.from_error(error)], self._data.allow_shift, as_flags=True)
        schema, sheet, plan = self.model.schema, self._file.sheet, self._plan
        found, failed = read_columns(records, plan, schema.known_words)
        if not isinstance(self.source, str | Path):
            found.questions += lost_by_pandas(self._file, schema, self.labelled)
        if self.labelled:
            found.questions += label_questions(self._file, plan.task != "classification")
        unused = {*self.model.suppressed, *(each.column for each in found.questions)}
        for name in [each for each in schema.names if not (each in unused or self._file.has(each))]:
            found.notices.append(f"'{name}' is absent, so it counts as missing. Check its name.")
            unused.add(name)
        leaks = self.model.without_leaks.features if self.model.without_leaks else []
        for name in {*leaks, *self.model.reweighted} - unused - failed:  # the model can do without
            if is_empty(self.table.columns[name]).mean() > OFTEN_EMPTY:
                unused.add(name)
        compared = [each for each in plan.columns if each.name not in unused | failed]
        plan = plan.model_copy(update={"columns": compared})
        table = replace(self.examples.table(plan, self._data), interval=self._timeline.interval)
        data = self._describing
        statistics = describe_table(table, data, bool(schema.steps), plan)
        statistics.classes.pop("", None)
        statistics.people = self._count_people()
        # A site's section would overrule an answer that was given for all sites.
        site = self._file.site if self._file.site in data.sites else None
        found.extend(compare(schema, statistics, data, site or "", table))
        raise_questions(found.questions, data.allow_shift, as_flags=True)
        notices = [*sheet.notices, *self._timeline.notices, *found.notices, *self._outside_filter()]
        return [f"{sheet.source}: {notice}" for notice in notices]

    @property
    def statistics_as_trained(self) -> SiteStatistics:
        """Describe the columns in use as the training sites did, on a sample of many rows."""
        schema, count = self.model.schema, min(len(self.examples), ROWS_DESCRIBED)
        used = [each for each in self._plan.columns if each.name not in self.model.suppressed]
        if self._data.derive and not self.labelled:  # training saw every prefix, and these are one
            used = [each for each in used if not each.per_step]
        plan = self._plan.model_copy(update={"columns": used, "robust": schema.plan.robust})
        sample = self.examples[np.arange(count) * len(self.examples) // count]
        table = sample.table(plan, self._data)
        return describe_table(table, self._describing, bool(schema.steps), plan)

    @property
    def independent_rows(self) -> int:
        """Count the examples, or fewer if they are of the same people or share readings."""
        count = self.separate_examples
        return min(count, self._count_people() or count, ROWS_DESCRIBED)

    @property
    def separate_examples(self) -> int:
        """Count the traces or rows, or the windows that would fit without sharing readings."""
        apart = len(self.examples.records) // (self._data.window.length or 1)
        return max(min(len(np.unique(self.examples.starts)), apart), 1)

    @property
    def people(self) -> NDArray[Any] | None:
        """Return a hash of each example's person or case, if a column names them."""
        names = [*self._data.group[-1:], *self.model.schema.plan.groups, *self._data.case[-1:]]
        name = next(filter(self.has, names), None)
        return None if name is None else self._file.read(name, "hash")[self.examples.last_rows]

    @property
    def clusters(self) -> NDArray[Any] | None:
        """Return the clusters of examples that depend on each other, as a run's test has them."""
        if (people := self.people) is not None:
            return people
        return known_clusters(
            self._timeline.placed(self.table, self.examples, self._plan), self._data
        )

    @property
    def may_shift_label(self) -> bool:
        label = LabelRule.parse(self._data.label).column
        return column_key(label) in map(column_key, self._data.allow_shift)

    @property
    def has_labels(self) -> bool:
        data, names = self._data, self._file.sheet.names
        needed = [LabelRule.parse(data.label, names).column, data.duration]
        if data.derive != "remaining-time" and not all(map(self.has, filter(None, needed))):
            return False
        return bool(len(self._timeline.examples(self._plan, labelled=True)))

    @property
    def _describing(self) -> DataSettings:
        """Let a statistic rest on a single row, since nothing leaves this machine."""
        return self._data.model_copy(update={"min_count": 1})

    def _outside_filter(self) -> list[str]:
        """Say how many rows to predict are of a kind that training left out."""
        if self.labelled or not (
            count := int((~passing_rows(self._file, self._testable(self._file))).sum())
        ):
            return []
        return [f"data.filter would have left {pluralize(count, 'row')} out of training."]

    def _testable(self, file: SiteFile) -> list[str]:
        """Return the filter's conditions on columns that the file has values in."""
        names = {each: LabelRule.parse(each).column for each in self._data.filter}
        return [
            each for each, name in names.items() if file.has(name) and file.read(name, "hash").any()
        ]

    def _count_people(self) -> int | None:
        """Count the people in the file, since one person's rows may well have a constant column."""
        names = filter(self._file.has, [*self._data.group, *self.model.schema.plan.groups])
        return max((len(np.unique(self._file.read(name, "hash"))) for name in names), default=None)

    @cached_property
    def _data(self) -> DataSettings:
        stored = _without_row_numbers(self.model.reading)
        sites = {name: _without_row_numbers(each) for name, each in stored.sites.items()}
        return change_data(
            stored.model_copy(update={"sites": sites}),
            self.overrides,
            self.model.schema.task.has_quantities,
        )

    @cached_property
    def _plan(self) -> Plan:
        """Return the model's plan, with columns added for built-in data and injected shortcuts."""
        schema = self.model.schema
        planned = {column.name: column for column in schema.plan.columns}
        columns = [planned.get(each.name) or _default_column(each) for each in schema.features]
        of_label = {"task", "label_parsing", "label_keeps_zeros", "season", "own_past"}
        return Plan(
            robust=True, columns=columns, **{key: getattr(schema.plan, key) for key in of_label}
        )

    @cached_property
    def _row_ids(self) -> list[str]:
        left_out = self.model.schema.plan.left_out
        return [name for name in left_out if left_out[name] in ("identifier", "people", "index")]

    @cached_property
    def _file(self) -> SiteFile:
        data, site, names = self._data, self.client, self.model.schema.names
        if site and site not in (known := sorted({*data.sites, *self.model.clients})):
            raise FedGenError(f"The model knows no client '{site}'. {suggest(site, known)}")
        categories = [each.name for each in self._plan.columns if each.type == "category"]
        verbatim = self._row_ids + categories
        if isinstance(self.source, str | Path):
            source, *others = find_sources([os.path.expanduser(self.source)], "test")  # noqa: PTH111
            if others:
                raise FedGenError(f"{self.source} stands for several files. Give one at a time.")
            site = site or next((name for name in site_aliases(source) if name in data.sites), None)
            sheet = read_source(source, build_request(data, site, names, verbatim))
        else:
            sheet = read_frame(self.source, build_request(data, site, names, verbatim))
        file = SiteFile(sheet, data, site)
        for setting in CONVERSIONS:
            for name in getattr(data, setting).keys() - getattr(self.model.reading, setting).keys():
                file.require(name, f"data.{setting}")
        conditions = data.filter
        if not self.labelled:  # a filter may thin a case's events, but every case gets a prediction
            varies, times = Timeline(Records.of(file), data).varies, {*map(column_key, data.time)}
            rules = {each: LabelRule.parse(each) for each in self._testable(file)}
            conditions = [
                each
                for each, rule in rules.items()
                if not (rule.is_dated or column_key(rule.column) in times) and varies(rule.column)
            ]
        file.keep_rows(conditions)
        file.sheet = self._drop_masked(file.sheet)
        return file

    def _drop_masked(self, sheet: Sheet) -> Sheet:
        """Drop the columns whose mask is closed, so that their values cannot cause an error."""
        label = LabelRule.parse(self._data.label, sheet.names).column
        filtered = (LabelRule.parse(each).column for each in self._data.filter)
        needed = set(map(column_key, [label, *self._role_columns, *filtered]))
        closed = {column_key(name) for name, gate in self.model.gates.items() if not gate}
        closed -= {*needed, *map(column_key, self.model.reweighted)}
        names = [name for key, name in sheet.names.items() if key in closed]
        return replace(sheet, table=sheet.table.drop_columns(names))

    @cached_property
    def _role_columns(self) -> list[str]:
        return [name for names in role_columns(self._data).values() for name in names]

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline(Records.of(self._file), self._data)

    @property
    def absent(self) -> list[str]:
        """Return the columns that the model needs and the file lacks."""
        masked = [*self.model.suppressed, *self.model.reweighted]
        needed = [each.name for each in self._plan.columns if not each.optional]
        return [name for name in needed if not self.has(name) and name not in masked]

    def _check_columns(self) -> None:
        file = self._file
        if absent := self.absent:
            used = set(map(column_key, self.model.schema.names))
            others = [name for key, name in file.sheet.names.items() if key not in used]
            match = closest(absent[0], others)
            fix = f" If '{match}' is it, rename that, or name its site with --client."
            raise FedGenError(
                f"{file.sheet.source} lacks {join_limited(list(map(repr, absent)), 8)}, which the "
                f"model needs.{fix if match else ''} A column may be empty where its values are "
                "unknown."
            )


def _default_column(feature: Feature) -> PlannedColumn:
    if isinstance(feature, Signal):
        return PlannedColumn(name=feature.name, type="number", per_step=True)
    return PlannedColumn(name=feature.name, type="category", per_step=False)


def _without_row_numbers(section: Section) -> Section:
    """Drop the row numbers from `skip-rows`, since they refer to the training files."""
    by_text = [each for each in section.skip_rows if isinstance(each, str)]
    return section.model_copy(update={"skip_rows": by_text})
