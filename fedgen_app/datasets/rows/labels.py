"""A rule names a column, or compares one with a value: `data.label` and `data.filter` are rules."""

import csv
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.normalize import THOUSANDS, as_number, column_key

COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
}
MEMBERSHIPS = ("not in", "in")
OUTCOMES = ("False", "True")
_COMPARISON = re.compile(rf"(.+?)\s*({'|'.join(COMPARISONS)})\s*(.+)", re.DOTALL)
_MEMBERSHIP = re.compile(rf"([^=]+?)\s+({'|'.join(MEMBERSHIPS)})\s*\[(.+)\]", re.DOTALL)

_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class LabelRule:
    column: str
    operator: str = ""
    operand: str = ""

    @classmethod
    def parse(cls, label: str, column_keys: Iterable[str] = ()) -> "LabelRule":
        """Parse the setting. A column that is itself called `age > 50` is no comparison."""
        match = _MEMBERSHIP.fullmatch(label) or _COMPARISON.fullmatch(label)
        if not match or column_key(label) in column_keys:
            return cls(label)
        operand = match[3] if match[2] in MEMBERSHIPS else match[3].strip("'\"")
        return cls(match[1].strip("'\"`"), match[2], operand)

    def check(self, setting: str = "data.label") -> None:
        """Check the operand. This waits for the columns, as one may be called `income>50K`."""
        if self.bound is None and self.operator.startswith(("<", ">")) and not self.is_dated:
            raise FedGenError(
                f"{setting}: '{self.operand}' is not a number. Write as in 'num > 0'."
            )

    @property
    def notices(self) -> list[str]:
        if self.bound is None or not THOUSANDS.fullmatch(self.operand):
            return []
        notice = f"In the rule on '{self.column}', {self.operand} is read as {self.bound:g}."
        return [f"{notice} For thousands, use no comma."]

    @property
    def bound(self) -> float | None:
        return None if self.operator in MEMBERSHIPS else as_number(self.operand)

    @property
    def is_dated(self) -> bool:
        """Tell whether it orders dates, which are written year first."""
        return self.operator.startswith(("<", ">")) and bool(_DATE.match(self.operand))

    @property
    def values(self) -> list[str]:
        """Return the operand, or the items of its list. Double quotes protect a comma."""
        if self.operator not in MEMBERSHIPS:
            return [self.operand]
        [items] = csv.reader([" ".join(self.operand.split())], skipinitialspace=True)
        return [each.strip().strip("'") for each in items]
