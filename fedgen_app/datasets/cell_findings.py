"""Reading every planned column once, so that all its problems can be listed together."""

import math

from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.common.formatting import pluralize
from fedgen_app.common.normalize import column_key
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.cells.measurements import PERCENT
from fedgen_app.datasets.cells.sentinels import is_customary_date, is_customary_number
from fedgen_app.datasets.column_types import OTHER_DEPTH
from fedgen_app.datasets.plan import Plan, PlannedColumn
from fedgen_app.datasets.questions import Answer, Findings, Question
from fedgen_app.datasets.records import Records
from fedgen_app.datasets.site_file import SiteFile
from fedgen_app.datasets.table import Indices

TOO_MANY_UNREADABLE = 0.2  # of the rows, to be taken as strays


def read_columns(
    records: Records, plan: Plan, known_words: dict[str, list[str]] | None = None
) -> tuple[Findings, set[str]]:
    """Return what reading showed, and the columns that cannot be read.

    `known_words` are those that a model has for its mixed columns. Without it, any will do.
    """
    found, failed = Findings(), set()
    for planned in (each for each in plan.columns if each.type != "elapsed"):
        for file, rows in records.pieces:
            try:
                column = file.as_read(planned.name, planned.type, planned.parsing)
            except ResumableError:
                raise
            except FedGenError as error:
                found.questions.append(Question.from_error(error, planned.name))
                failed.add(planned.name)
                continue
            if column.unreadable:
                found.extend(_about_unreadable(file, rows, planned, column, known_words))
            if column.unit:
                found.questions += _about_unit(file, planned, column)
            if planned.type == "image" and not column.is_absent:
                found.questions += _about_depth(file, rows, planned, column)
            if column.sentinels or column.is_censored:
                found.notices += _about_values(planned, column)
    return found, failed


def _about_unreadable(
    file: SiteFile,
    rows: Indices,
    planned: PlannedColumn,
    column: Column,
    known_words: dict[str, list[str]] | None,
) -> Findings:
    assert column.unreadable
    assert column.unreadable_rows is not None
    flags = column.unreadable_rows[rows]
    if planned.type == "mixed":
        if known_words is None:
            notice = (
                f"'{planned.name}' has words among its numbers. Common ones are categories, and "
                "rare ones missing."
            )
            return Findings(notices=[notice] * bool(flags.any()))
        words, known = (
            file.read(planned.name, "mixed", planned.parsing)["category"][rows],
            {*known_words.get(planned.name, ())},
        )
        flags[flags] = [word not in known for word in words[flags]]
    is_allowed = column_key(planned.name) in map(column_key, file.data.allow_shift)
    if flags.mean() >= TOO_MANY_UNREADABLE and not is_allowed:
        return Findings(questions=[Question.from_error(column.unreadable, planned.name)])
    if not flags.any():
        return Findings()
    if planned.type == "boolean":
        return Findings(
            notices=[f"'{planned.name}' has other answers than yes and no, which count as missing."]
        )
    expected, first = (
        "date" if planned.type == "date" else "number",
        file.sheet.rows[rows[flags.argmax()]],
    )
    cells = pluralize(int(flags.sum()), "cell")
    return Findings(
        notices=[
            f"'{planned.name}' has no {expected} in {cells}, from row {first} on, and counts as "
            "missing there."
        ]
    )


def _about_unit(file: SiteFile, planned: PlannedColumn, column: Column) -> list[Question]:
    agreed = planned.parsing.unit if planned.parsing else ""
    is_same = column.unit.casefold() == agreed.casefold() or PERCENT in (column.unit, agreed)
    if not agreed or is_same or file.is_converted(planned.name):
        return []
    convert = Answer(
        condition=f"With the number of {agreed} in one {column.unit} in place of 1",
        setting="factors",
        column=planned.name,
        value=1,
        by_site=True,
    )
    problem = f"'{planned.name}' is in {column.unit}, where the training sites have {agreed}."
    return [Question(problem=problem, answers=[convert], column=planned.name)]


def _about_depth(
    file: SiteFile, rows: Indices, planned: PlannedColumn, column: Column
) -> list[Question]:
    usual = planned.parsing and planned.parsing.intensities
    if not usual or column_key(planned.name) in map(column_key, file.data.allow_shift):
        return []
    from fedgen_app.datasets.cells.images import intensity_range  # it brings Pillow

    own = intensity_range(column, rows, file.data.min_count) or (0, 255 * column.factor)
    ratio = max(map(abs, usual)) / max(map(abs, own))
    # A few images may just be dark.
    if abs(math.log(ratio)) < math.log(OTHER_DEPTH * (1 if len(rows) >= 10 else 2)):
        return []
    convert = Answer(
        condition="If they have another bit depth (check this estimate)",
        setting="factors",
        column=planned.name,
        value=column.factor * 4.0 ** round(math.log(ratio, 4)),
        by_site=True,
    )
    problem = (
        f"the images in '{planned.name}' have levels from {own[0]:g} to {own[1]:g}, against "
        f"{usual[0]:g} to {usual[1]:g} in training."
    )
    return [Question(problem=problem, answers=[convert], column=planned.name, may_be_real=True)]


def _about_values(planned: PlannedColumn, column: Column) -> list[str]:
    notices = [
        f"'{planned.name}' has limits such as <x or >x, read as x / 2 and x."
    ] * column.is_censored
    if column.sentinels:
        # Any other value could be one person's.
        is_date = planned.type == "date"
        spelt = [
            ("a placeholder date" if is_date else f"{each:.12g}")
            if (is_customary_date if is_date else is_customary_number)(each) or not each
            else "one far value that repeats"
            for each in column.sentinels
        ]
        read_as = "a category, and no number" if planned.type == "mixed" else "missing"
        notices.append(
            f"in '{planned.name}', {' or '.join(dict.fromkeys(spelt))} counts as {read_as}. If it "
            f"is real, set data.missing.{planned.name}: []."
        )
    return notices
