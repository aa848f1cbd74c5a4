"""The encoding that all sites share, agreed from their statistics without pooling rows.

Every input is standardised, one-hot columns too: FedGen compares the weights of different
features, and that is fair only when their inputs are on one scale.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fedgen_app.datasets.statistics import CategoryStatistics, SignalStatistics, SiteStatistics
from fedgen_app.datasets.table import Columns
from fedgen_app.datasets.windows import summarise

# Standardising would otherwise blow a rare category's one-hot column up without limit.
SMALLEST_CATEGORY_SCALE = 0.1


class Feature(BaseModel):
    """One of the user's columns. It becomes `len(mean)` inputs, which share a mask."""

    name: str
    mean: list[float]
    scale: list[float]

    def standardise(self, values: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray((values - np.array(self.mean)) / np.array(self.scale), dtype=np.float32)


class Signal(Feature):
    kind: Literal["signal"] = "signal"
    length: int

    @classmethod
    def agree(cls, name: str, sites: Sequence[SignalStatistics], rows: list[int]) -> "Signal":
        means = np.array([site.mean for site in sites])
        mean = np.average(means, axis=0, weights=rows)
        variances = np.array([site.variance for site in sites]) + (means - mean) ** 2
        spread = np.sqrt(np.average(variances, axis=0, weights=rows))
        # A constant input has a spread of rounding error, which must not be magnified.
        scale = np.where(spread > 1e-12 * np.abs(mean), spread, 1)
        return cls(name=name, length=sites[0].length, mean=mean.tolist(), scale=scale.tolist())

    def encode(self, column: NDArray[Any], steps: int | None) -> NDArray[np.float32]:
        return self.standardise(summarise(column) if steps is None else column[:, :, None])


class Category(Feature):
    kind: Literal["category"] = "category"
    values: list[str]

    @classmethod
    def agree(cls, name: str, sites: Sequence[CategoryStatistics], rows: list[int]) -> "Category":
        counts: Counter[str] = Counter()
        for site in sites:
            counts.update(site.counts)
        values = sorted(counts)
        shares = np.array([counts[value] for value in values]) / sum(rows)
        scale = np.maximum(np.sqrt(shares * (1 - shares)), SMALLEST_CATEGORY_SCALE)
        return cls(name=name, values=values, mean=shares.tolist(), scale=scale.tolist())

    def encode(self, column: NDArray[Any], steps: int | None) -> NDArray[np.float32]:
        inputs = self.standardise(column[:, None] == np.array(self.values))
        return inputs if steps is None else np.repeat(inputs[:, None], steps, axis=1)


class Schema(BaseModel):
    classes: list[str]
    features: list[Signal | Category]
    steps: int | None  # the time steps in a row, for a model of raw windows

    @classmethod
    def agree(cls, sites: Sequence[SiteStatistics], raw_windows: bool) -> "Schema":
        rows = [site.rows for site in sites]
        features: list[Signal | Category] = []
        for name, first in sites[0].features.items():
            encoder = Signal if first.kind == "signal" else Category
            reports = cast(Any, [site.features[name] for site in sites])
            features.append(encoder.agree(name, reports, rows))
        lengths = [feature.length for feature in features if isinstance(feature, Signal)]
        return cls(
            classes=sorted({label for site in sites for label in site.classes}),
            features=features,
            steps=lengths[0] if raw_windows else None,
        )

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def feature_of(self) -> list[int]:
        """For each input, the index of the feature that it came from."""
        return [index for index, feature in enumerate(self.features) for _ in feature.mean]

    @property
    def row_shape(self) -> tuple[int, ...]:
        inputs = len(self.feature_of)
        return (inputs,) if self.steps is None else (self.steps, inputs)

    def encode(self, columns: Columns) -> NDArray[np.float32]:
        parts = [feature.encode(columns[feature.name], self.steps) for feature in self.features]
        return np.concatenate(parts, axis=-1)

    def encode_labels(self, labels: NDArray[Any]) -> NDArray[np.int64]:
        """Class indices, with -1 for a class that no training site has."""
        index = {label: position for position, label in enumerate(self.classes)}
        return np.array([index.get(label, -1) for label in labels.tolist()], dtype=np.int64)
