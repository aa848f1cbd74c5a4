"""A new file or frame, read as the model's training files were."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.errors import CellError, FedGenError, nearest, suggest
from fedgen_app.common.formatting import join_limited
from fedgen_app.common.normalize import column_key, normalize_text
from fedgen_app.config.data import CONVERSIONS, DataSettings, Reading
from fedgen_app.config.sources import change_data
from fedgen_app.datasets.cell_findings import read_columns
from fedgen_app.datasets.differences.compare import compare
from fedgen_app.datasets.examples import Examples, Timeline
from fedgen_app.datasets.features.numeric import Signal
from fedgen_app.datasets.files.columnar import read_frame
from fedgen_app.datasets.files.locate import find_sources, site_names
from fedgen_app.datasets.files.read import read_source
from fedgen_app.datasets.files.sheet import Sheet
from fedgen_app.datasets.labels import LabelRule
from fedgen_app.datasets.plan import Plan, PlannedColumn, role_columns
from fedgen_app.datasets.questions import Question, raise_questions
from fedgen_app.datasets.records import Records
from fedgen_app.datasets.site_file import ONLY_BLANKS, SiteFile, request_for
from fedgen_app.datasets.statistics import describe_table
from fedgen_app.datasets.surveys import label_questions
from fedgen_app.datasets.table import Indices, Table
from fedgen_app.inference.frames import lost_by_pandas
from fedgen_app.results.saved_model import SavedModel

Section = TypeVar("Section", bound=Reading)


@dataclass
class NewRows:
    """`source` is a path, or a pandas frame."""

    model: SavedModel
    source: Any
    client: str | None
    overrides: Mapping[str, Any]
    labelled: bool

    @cached_property
    def examples(self) -> Examples:
        self._check_columns()
        examples = self._timeline.examples(self.labelled)
        if not len(examples):
            length = self._data.window.length
            need = f"{length} rows in a row" if length else "rows"
            raise FedGenError(
                f"{self._file.sheet.source} has no {self._data.noun} to use. It needs {need}"
                f"{' with a label' * self.labelled}. {' '.join(self._timeline.notices)}".strip()
            )
        return examples

    @cached_property
    def table(self) -> Table:
        return self.examples.table(self._plan, self._data)

    @property
    def row_numbers(self) -> Indices:
        """Return each example's last row, counted from 1, as rows such as totals are skipped."""
        return self._file.sheet.rows[self.examples.last_rows]

    def identifiers(self) -> dict[str, NDArray[Any]]:
        """The columns by which a user can tell which row, window or trace each example is."""
        sheet, last = self._file.sheet, self.examples.last_rows
        names = self._data.case or [*self._row_ids, *self._roles]
        if Path(sheet.source).is_dir() and self._file.has("image"):
            names = ["image"]
        found = {
            self._file.column(name).name: self._file.column(name).words(
                normalize_text, ONLY_BLANKS
            )[last]
            for name in names
            if self._file.has(name)
        }
        if self._data.window.length:
            found |= {
                "first_row": sheet.rows[self.examples.first_rows],
                "last_row": self.row_numbers,
            }
        return found

    def check(self) -> list[str]:
        """Ask whatever is ambiguous in the rows, all at once. Return what the user should know."""
        try:
            records = self.examples.records
        except CellError as error:
            raise_questions([Question.from_error(error)], self._data.allow_shift, as_flags=True)
        schema, sheet, plan = self.model.schema, self._file.sheet, self._plan
        found, failed = read_columns(records, plan, schema.known_words)
        if not isinstance(self.source, str | Path):
            found.questions += lost_by_pandas(self._file, schema, self.labelled)
        if self.labelled:
            found.questions += label_questions(self._file)
        unused = {*self.model.suppressed, *(each.column for each in found.questions)}
        for name in (
            each for each in schema.names if each not in unused and not self._file.has(each)
        ):
            found.notices.append(f"'{name}' is absent, so it counts as missing. Check its name.")
            unused.add(name)
        compared = [each for each in plan.columns if each.name not in unused | failed]
        plan = plan.model_copy(update={"columns": compared})
        table = replace(self.examples.table(plan, self._data), interval=self._timeline.interval)
        # Nothing leaves this machine, so a figure may rest on a single row.
        data = self._data.model_copy(update={"min_count": 1})
        statistics = describe_table(table, data, bool(schema.steps), plan)
        statistics.classes.pop("", None)
        statistics.people = self._people()
        # A site's section would overrule an answer that was given for all sites.
        site = self._file.site if self._file.site in data.sites else None
        found.extend(compare(schema, statistics, data, site or "", table))
        raise_questions(found.questions, data.allow_shift, as_flags=True)
        return [
            f"{sheet.source}: {text}"
            for text in [*sheet.notices, *self._timeline.notices, *found.notices]
        ]

    def _people(self) -> int | None:
        """Count the people in the file. One person's rows may well have a column in common."""
        names = [
            name
            for name in [*self._data.group, *self.model.schema.plan.groups]
            if self._file.has(name)
        ]
        return max((len(np.unique(self._file.read(name, "hash"))) for name in names), default=None)

    @cached_property
    def _data(self) -> DataSettings:
        # A row's number is of the file that it was counted in.
        stored = self.model.reading
        sites = {name: _without_row_numbers(each) for name, each in stored.sites.items()}
        return change_data(
            _without_row_numbers(stored).model_copy(update={"sites": sites}), self.overrides
        )

    @cached_property
    def _plan(self) -> Plan:
        """Built-in data and injected shortcuts came from no file, and so have no plan yet."""
        planned = {column.name: column for column in self.model.schema.plan.columns}
        return Plan(
            robust=True,
            label_keeps_zeros=self.model.schema.plan.label_keeps_zeros,
            columns=[
                planned.get(each.name)
                or PlannedColumn(
                    name=each.name,
                    type="number" if isinstance(each, Signal) else "category",
                    per_step=isinstance(each, Signal),
                )
                for each in self.model.schema.features
            ],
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
        verbatim = self._row_ids + [
            each.name for each in self._plan.columns if each.type == "category"
        ]
        if isinstance(self.source, str | Path):
            source, *others = find_sources([os.path.expanduser(self.source)], "test")  # noqa: PTH111
            if others:
                raise FedGenError(f"{self.source} stands for several files. Give one at a time.")
            site = site or next((name for name in site_names(source) if name in data.sites), None)
            sheet = read_source(source, request_for(data, site, names, verbatim))
        else:
            sheet = read_frame(self.source, request_for(data, site, names, verbatim))
        file = SiteFile(sheet, data, site)
        for setting in CONVERSIONS:
            for name in getattr(data, setting).keys() - getattr(self.model.reading, setting).keys():
                file.require(name, f"data.{setting}")
        file.sheet = self._without_closed(file.sheet)
        return file

    def _without_closed(self, sheet: Sheet) -> Sheet:
        """What a closed mask hides cannot matter, and so cannot be an error either."""
        label = LabelRule.parse(self._data.label, sheet.names).column
        needed = set(map(column_key, [label, *self._roles]))
        closed = {column_key(name) for name, gate in self.model.gates.items() if not gate} - needed
        names = [name for key, name in sheet.names.items() if key in closed]
        return replace(sheet, table=sheet.table.drop_columns(names))

    @cached_property
    def _roles(self) -> list[str]:
        return [name for names in role_columns(self._data).values() for name in names]

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline(Records.of(self._file), self._data)

    def _check_columns(self) -> None:
        needed = [each.name for each in self._plan.columns if not each.optional]
        absent = [
            name
            for name in needed
            if not self._file.has(name) and name not in self.model.suppressed
        ]
        if absent:
            used = set(map(column_key, self.model.schema.names))
            others = [name for key, name in self._file.sheet.names.items() if key not in used]
            other = nearest(absent[0], others)
            fix = (
                f" If '{other}' is it, rename that, or name its site with --client."
                if other
                else ""
            )
            raise FedGenError(
                f"{self._file.sheet.source} lacks {join_limited(list(map(repr, absent)), 8)}, which "
                f"the model needs.{fix} A column may be empty where its values are unknown."
            )


def _without_row_numbers(section: Section) -> Section:
    by_text = [each for each in section.skip_rows if isinstance(each, str)]
    return section.model_copy(update={"skip_rows": by_text})
