"""A client's rows, before encoding."""

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

Split = Literal["train", "validation", "test"]
Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Table:
    """A column is one feature: a signal, `[rows, time]` numbers, or a category, `[rows]` text."""

    columns: Columns
    labels: NDArray[Any]

    def __len__(self) -> int:
        return len(self.labels)
