"""Test a file's rows against a rule. A rule is parsed as data, and never run as code."""

import re
from typing import TYPE_CHECKING

import numpy as np

from fedgen_app.common.arrays import Flags
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.normalize import BOOLEANS, is_boolean_pair, value_key
from fedgen_app.datasets.cells.column import ANSWERS
from fedgen_app.datasets.cells.dates import read_dates
from fedgen_app.datasets.columns.parsing import AS_WRITTEN, BY_CELL
from fedgen_app.datasets.rows.labels import COMPARISONS, LabelRule

if TYPE_CHECKING:
    from fedgen_app.datasets.rows.site_file import SiteFile

_JOINED = re.compile(r"[<>=\]].*(\s(and|or)\s|[&|,;]).*([<>=]|\sin\s*\[)", re.IGNORECASE)
FILTER_EXAMPLES = "'age >= 18', 'date < 2024-01-01' or 'ward in [A, B]'"


def apply_rule(file: "SiteFile", rule: LabelRule, setting: str) -> tuple[Flags, Flags]:
    """Flag the rows that meet the rule, and those whose cell is missing."""
    rule.check(setting)
    file.require(rule.column, setting)
    by_cell = file.data.by_cell
    if rule.is_dated:
        values = file.column(rule.column, BY_CELL if by_cell else None).dates(in_utc=False)
        [bound] = read_dates([rule.operand]).by_order["ymd"]
        if np.isnan(bound):
            raise FedGenError(f"{setting}: '{rule.operand}' is no date. Write it as 2024-12-31.")
        return COMPARISONS[rule.operator](values, bound), np.isnan(values)
    if rule.bound is not None:
        values = file.read(rule.column, "number", BY_CELL if by_cell else AS_WRITTEN)
        return COMPARISONS[rule.operator](values, rule.bound), np.isnan(values)
    values = file.read(rule.column, "category")
    wanted, spellings = {value_key(each, file.data.match_case) for each in rule.values}, {*values}
    answers = (spellings | wanted) - {""}
    if by_cell:
        truths = {BOOLEANS[each] for each in wanted if each in ANSWERS}
        wanted |= {each for each in ANSWERS if BOOLEANS[each] in truths}
    elif answers <= BOOLEANS.keys() and is_boolean_pair(answers):
        wanted = {each for each in answers if BOOLEANS[each] in map(BOOLEANS.get, wanted)}
    is_listed = np.isin(values, np.array(sorted(wanted), dtype=object))
    return is_listed != (rule.operator in ("!=", "not in")), values == ""


def apply_condition(file: "SiteFile", condition: str, setting: str) -> tuple[Flags, Flags]:
    """Do as `apply_rule`, for a text that must be a single comparison."""
    if not (rule := LabelRule.parse(condition)).operator:
        raise FedGenError(
            f"{setting}: '{condition}' compares nothing. Write as in {FILTER_EXAMPLES}."
        )
    if _JOINED.search(condition):
        raise FedGenError(
            f"{setting}: '{condition}' joins comparisons. List each on its own. For one of several "
            "values, write 'ward in [A, B]'."
        )
    return apply_rule(file, rule, setting)


def passing_rows(file: "SiteFile", conditions: list[str]) -> Flags:
    """Flag the rows that meet all the conditions. As in SQL, a missing cell meets none."""
    passes = np.ones(len(file.sheet), dtype=bool)
    for condition in conditions:
        holds, missing = apply_condition(file, condition, "data.filter")
        holds, column = holds & ~missing, LabelRule.parse(condition).column
        passes &= _by_case(file, column, holds) if file.data.case and missing.any() else holds
    return passes


def _by_case(file: "SiteFile", name: str, holds: Flags) -> Flags:
    """Judge whole cases by an attribute of theirs, which is often on only one row."""
    keys = [file.read(each, "hash") for each in [*file.data.case, file.data.client] if each]
    cases = np.unique(keys, axis=1, return_inverse=True)[1].ravel()
    values = file.read(name, "hash")
    present = np.unique([cases[values != 0].astype(np.uint64), values[values != 0]], axis=1)[0]
    return np.isin(cases, cases[holds]) if len(present) == len({*present}) else holds
