"""What a training site tells the server about its training rows: counts, means and variances."""

from collections import Counter
from typing import Any, Literal

from numpy.typing import NDArray
from pydantic import BaseModel

from fedgen_app.datasets.table import Table
from fedgen_app.datasets.windows import summarise


class SignalStatistics(BaseModel):
    """Of each summary or, for a model of raw windows, of the readings."""

    kind: Literal["signal"] = "signal"
    length: int
    mean: list[float]
    variance: list[float]


class CategoryStatistics(BaseModel):
    kind: Literal["category"] = "category"
    counts: dict[str, int]


class SiteStatistics(BaseModel):
    rows: int
    classes: list[str]
    features: dict[str, SignalStatistics | CategoryStatistics]


def describe_table(table: Table, raw_windows: bool) -> SiteStatistics:
    return SiteStatistics(
        rows=len(table),
        classes=sorted(set(table.labels.tolist())),
        features={name: _describe(values, raw_windows) for name, values in table.columns.items()},
    )


def _describe(column: NDArray[Any], raw_windows: bool) -> SignalStatistics | CategoryStatistics:
    if column.ndim == 1:
        # Sorted, or the order of the counts would tell of the order of the rows.
        return CategoryStatistics(counts=dict(sorted(Counter(column.tolist()).items())))
    values = column.reshape(-1, 1) if raw_windows else summarise(column)
    return SignalStatistics(
        length=column.shape[1],
        mean=values.mean(axis=0).tolist(),
        variance=values.var(axis=0).tolist(),
    )
