"""Read every planned column once, so that all its problems can be listed together."""

import math
from collections.abc import Iterator

from fedgen_app.common.arrays import Indices
from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.common.formatting import pluralize
from fedgen_app.common.normalize import column_key
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.cells.measurements import PERCENT
from fedgen_app.datasets.cells.sentinels import is_common_date, is_common_number
from fedgen_app.datasets.columns.evidence import BIT_DEPTH_RATIO
from fedgen_app.datasets.plan import Plan, PlannedColumn
from fedgen_app.datasets.questions import Answer, Findings, Question
from fedgen_app.datasets.rows.records import Records
from fedgen_app.datasets.rows.site_file import SiteFile

MAX_UNREADABLE_SHARE = 0.2  # from this share of the rows on, they raise a question


def read_columns(
    records: Records, plan: Plan, known_words: dict[str, list[str]] | None = None
) -> tuple[Findings, set[str]]:
    """Return the findings from reading the columns, and the names of the unreadable ones.

    `known_words` are those that a model has for its mixed columns. Without it, any will do.
    """
    findings, failed = Findings(), set[str]()
    if len(records.pieces) == 1 and records.files[0].is_plain_under is plan:
        return findings, failed
    is_plain = True  # so far nothing depends on the rows, and no other client need look again
    for planned in (each for each in plan.columns if each.type not in ("elapsed", "clock")):
        for file, rows in records.pieces:
            try:
                column = file.parsed_column(planned.name, planned.type, planned.parsing)
            except ResumableError:
                raise
            except FedGenError as error:
                findings.questions.append(Question.from_error(error, planned.name))
                failed.add(planned.name)
                continue
            is_plain &= not (column.unreadable or planned.type == "image")
            if column.unreadable:
                findings.extend(_check_unreadable(file, rows, planned, column, known_words))
            if column.unit:
                findings.questions += _check_unit(file, planned, column)
            if planned.type == "image" and not column.is_absent:
                findings.questions += _check_bit_depth(file, rows, planned, column)
            findings.notices += _value_notices(planned, column)
    if is_plain and not (findings.questions or findings.notices):
        for file in records.files:
            file.is_plain_under = plan
    return findings, failed


def _check_unreadable(
    file: SiteFile,
    rows: Indices,
    planned: PlannedColumn,
    column: Column,
    known_words: dict[str, list[str]] | None,
) -> Findings:
    assert column.unreadable
    assert column.unreadable_rows is not None
    name, flags = planned.name, column.unreadable_rows[rows]
    if planned.type == "mixed":
        if known_words is None:
            advice = "Common ones are categories, and rare ones missing."
            notice = f"'{name}' has words among its numbers. {advice}"
            return Findings(notices=[notice] if flags.any() else [])
        words = file.read(name, "mixed", planned.parsing)["category"][rows]
        known = set(known_words.get(name, ()))
        flags[flags] = [word not in known for word in words[flags]]
    is_allowed = column_key(name) in map(column_key, file.data.allow_shift)
    if flags.mean() >= MAX_UNREADABLE_SHARE and not is_allowed:
        return Findings(questions=[Question.from_error(column.unreadable, name)])
    if not flags.any():
        return Findings()
    if planned.type == "boolean":
        notice = f"'{name}' has other answers than yes and no, which count as missing."
        return Findings(notices=[notice])
    expected = "date" if planned.type == "date" else "number"
    cells, first = pluralize(int(flags.sum()), "cell"), file.sheet.rows[rows[flags.argmax()]]
    problem = f"'{name}' has no {expected} in {cells}, from row {first} on"
    return Findings(notices=[f"{problem}, and counts as missing there."])


def _check_unit(file: SiteFile, planned: PlannedColumn, column: Column) -> list[Question]:
    agreed = planned.parsing.unit if planned.parsing else ""
    is_same = column.unit.casefold() == agreed.casefold() or PERCENT in (column.unit, agreed)
    if not agreed or is_same or file.is_converted(planned.name):
        return []
    condition = f"With the number of {agreed} in one {column.unit} in place of 1"
    convert = _factor_answer(condition, planned.name, 1)
    problem = f"'{planned.name}' is in {column.unit}, where the training sites have {agreed}."
    return [Question(problem=problem, answers=[convert], column=planned.name)]


def _check_bit_depth(
    file: SiteFile, rows: Indices, planned: PlannedColumn, column: Column
) -> list[Question]:
    trained = planned.parsing and planned.parsing.intensities
    if not trained or column_key(planned.name) in map(column_key, file.data.allow_shift):
        return []
    from fedgen_app.datasets.cells.images import intensity_range  # it brings Pillow

    levels = intensity_range(column, rows, file.data.min_count) or (0, 255 * column.factor)
    ratio = max(map(abs, trained)) / max(map(abs, levels))
    # A few images may just be dark.
    if abs(math.log(ratio)) < math.log(BIT_DEPTH_RATIO * (1 if len(rows) >= 10 else 2)):
        return []
    factor = column.factor * 4.0 ** round(math.log(ratio, 4))
    condition = "If they have another bit depth (check this estimate)"
    convert = _factor_answer(condition, planned.name, factor)
    problem = (
        f"the images in '{planned.name}' have levels from {levels[0]:g} to {levels[1]:g}, against "
        f"{trained[0]:g} to {trained[1]:g} in training."
    )
    return [Question(problem=problem, answers=[convert], column=planned.name, may_be_real=True)]


def _factor_answer(condition: str, name: str, factor: float) -> Answer:
    return Answer(condition=condition, setting="factors", column=name, value=factor, by_site=True)


def _value_notices(planned: PlannedColumn, column: Column) -> Iterator[str]:
    if column.is_censored:
        yield f"'{planned.name}' has limits such as <x or >x, read as x / 2 and x."
    if column.sentinels:
        # Any other value could be one person's.
        is_date = planned.type == "date"
        shown = [
            ("a placeholder date" if is_date else f"{each:.12g}")
            if (is_common_date if is_date else is_common_number)(each) or not each
            else "one far value that repeats"
            for each in column.sentinels
        ]
        read_as = "a category, and no number" if planned.type == "mixed" else "missing"
        yield (
            f"in '{planned.name}', {' or '.join(dict.fromkeys(shown))} counts as {read_as}. If it "
            f"is real, set data.missing.{planned.name}: []."
        )
