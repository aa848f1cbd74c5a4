"""Encode a column of numbers with words among them, or of numbers that may be codes."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from fedgen_app.datasets.features.base import Context, Feature, Inputs, Reports, Statistics
from fedgen_app.datasets.features.categorical import Category
from fedgen_app.datasets.features.numeric import Number
from fedgen_app.datasets.table import Values


class Mixed(Feature):
    """The inputs are a number and a one-hot of the common words and codes."""

    kind: Literal["mixed"] = "mixed"
    number: Number
    category: Category | None

    @classmethod
    def describe(cls, values: Values, context: Context) -> Statistics:
        counts = Category.describe(values["category"], context).counts
        counts.pop("", None)
        return replace(Number.describe(values["number"], context), counts=counts)

    @classmethod
    def agree(cls, reports: Reports) -> Self | None:
        if not (number := Number.agree(reports)):
            return None
        return cls(name=reports.name, number=number, category=Category.agree(reports))

    @property
    def width(self) -> int:
        return self.number.width + (self.category.width if self.category else 0)

    def prepare(self, values: Values, steps: int | None) -> Any:
        """Return the number's inputs, and after them the category's index in its vocabulary."""
        inputs = self.number.prepare(values["number"], steps)
        if not self.category:
            return inputs
        return np.column_stack([inputs, self.category.prepare(values["category"], steps)])

    def expand(self, prepared: Any, steps: int | None) -> Inputs:
        if not self.category:
            return super().expand(prepared, steps)
        return np.hstack([prepared[:, :-1], self.category.expand(prepared[:, -1], steps)])
