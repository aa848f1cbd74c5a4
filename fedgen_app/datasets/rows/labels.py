"""The `data.label` setting names a column, or compares one with a value."""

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
OUTCOMES = ("False", "True")
_COMPARISON = re.compile(rf"(.+?)\s*({'|'.join(COMPARISONS)})\s*(.+)", re.DOTALL)


@dataclass(frozen=True)
class LabelRule:
    column: str
    operator: str = ""
    operand: str = ""

    @classmethod
    def parse(cls, label: str, column_keys: Iterable[str] = ()) -> "LabelRule":
        """Parse the setting. A column that is itself called `age > 50` is no comparison."""
        match = _COMPARISON.fullmatch(label)
        if not match or column_key(label) in column_keys:
            return cls(label)
        return cls(match[1].strip("'\"`"), match[2], match[3].strip("'\""))

    def check(self) -> None:
        """Check the operand. This waits for the columns, as one may be called `income>50K`."""
        if self.bound is None and self.operator.startswith(("<", ">")):
            raise FedGenError(
                f"data.label: '{self.operand}' is not a number. Write as in 'num > 0'."
            )

    @property
    def notices(self) -> list[str]:
        if not THOUSANDS.fullmatch(self.operand):
            return []
        notice = f"data.label: {self.operand} is read as {self.bound:g}."
        return [f"{notice} For thousands, use no comma."]

    @property
    def bound(self) -> float | None:
        return as_number(self.operand)
