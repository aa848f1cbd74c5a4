"""Classification has one logit per class, and trains by cross-entropy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.normalize import BOOLEANS, is_boolean_pair, value_key
from fedgen_app.config.data import DataSettings
from fedgen_app.tasks import class_labels
from fedgen_app.tasks.base import Metrics
from fedgen_app.tasks.class_counts import ClassificationCounts, softmax

if TYPE_CHECKING:
    from torch import Tensor


class Classification(BaseModel):
    """A target is an index into `classes`, or -1 for a class that no training site named."""

    name: Literal["classification"] = "classification"
    classes: list[str]
    class_rows: list[int] = []  # training rows, by class
    positive: int | None = None  # of two classes, the one that a threshold applies to
    match_case: bool = False
    keep_zeros: bool = False  # whether 042 and 0042 are two classes

    score_name: ClassVar[str] = "accuracy"
    metric_names: ClassVar[tuple[str, ...]] = ("accuracy", "balanced_accuracy", "macro_f1", "auc")
    has_classes: ClassVar[bool] = True

    check_labels: ClassVar = staticmethod(class_labels.check_discrete)
    describe_labels: ClassVar = staticmethod(class_labels.shareable_classes)

    @classmethod
    def agree(
        cls, sites: Sequence[Mapping[str, int]], data: DataSettings, keep_zeros: bool
    ) -> Self:
        """Build the task from each training site's `describe_labels`."""
        rows = class_labels.agree_classes(sites, data, keep_zeros)
        names, counts = list(rows), list(rows.values())
        task = cls(
            classes=names, class_rows=counts, match_case=data.match_case, keep_zeros=keep_zeros
        )
        if len(names) != 2:
            if data.positive:
                raise FedGenError(f"data.positive is for two classes, not {len(names)}. Remove it.")
        elif data.positive:
            task.positive = task._index(data.positive, "data.positive")
        elif is_boolean_pair(names):
            task.positive = int(BOOLEANS[value_key(names[1])])
        else:
            task.positive = int(counts[1] <= counts[0])
        return task

    def matches(self, stored: Self) -> bool:
        """Tell whether a stored run had these classes, and these counts if it recorded any."""
        return self.classes == stored.classes and stored.class_rows in ([], self.class_rows)

    def __str__(self) -> str:
        return f"{len(self.classes)} classes"

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def strata(self) -> int:
        return len(self.classes)

    def encode_targets(self, labels: Array) -> Array:
        key = partial(value_key, match_case=self.match_case, keep_zeros=self.keep_zeros)
        return class_labels.class_indices(labels, self.classes, key)

    def is_known(self, targets: Array) -> Array:
        return targets >= 0

    def stratify(self, targets: Array) -> Array:
        return targets

    def loss(
        self,
        outputs: "Tensor",
        targets: "Tensor",
        class_weights: "Tensor | None" = None,
        reduction: str = "none",
    ) -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, targets, class_weights, ignore_index=-1, reduction=reduction)

    def activation(self, outputs: "Tensor") -> "Tensor":
        return outputs.softmax(dim=1)

    def predict(self, outputs: Array, threshold: float | None, typed: bool = False) -> Arrays:
        names = np.array(_typed(self.classes) if typed else self.classes)
        columns = zip(self.classes, softmax(outputs).T, strict=True)
        probabilities = {f"probability_{name}": each for name, each in columns}
        return {"prediction": names[self._predicted(outputs, threshold)], **probabilities}

    def row_scores(self, outputs: Array, targets: Array, threshold: float | None) -> Array:
        return self._predicted(outputs, threshold) == targets

    def counts(self, outputs: Array, targets: Array, threshold: float | None) -> Arrays:
        return vars(ClassificationCounts.of(outputs, targets, self._predicted(outputs, threshold)))

    def total(self, counts: Iterable[Arrays]) -> Arrays:
        return vars(ClassificationCounts.total([ClassificationCounts(**each) for each in counts]))

    def count_rows(self, counts: Arrays) -> int | None:
        is_consistent = ClassificationCounts(**counts).is_consistent(self.outputs)
        return int(counts["actual"].sum()) if is_consistent else None

    def metrics(self, counts: Arrays) -> Metrics:
        found = ClassificationCounts(**counts)
        overall = {name: getattr(found, name) for name in self.metric_names}
        rows = int(found.actual.sum())
        return {"rows": rows, **overall, "by_class": found.by_class(self.classes)}

    def class_weights(self, setting: str | Mapping[str, float] | None) -> list[float] | None:
        """Scale the weights to a mean of 1 per row, so that the learning rate keeps its meaning."""
        if not setting:
            return None
        rows = self.class_rows
        if isinstance(setting, str):
            weights = [1 / max(count, 1) for count in rows]
        else:
            named = {self._index(name, "training.class-weights"): setting[name] for name in setting}
            weights = [named.get(index, 1.0) for index in range(len(rows))]
        mean = sum(weight * count for weight, count in zip(weights, rows, strict=True)) / sum(rows)
        return [weight / mean for weight in weights]

    def check_threshold(self) -> None:
        if self.outputs != 2:
            raise FedGenError(
                f"threshold is for two classes, and there are {self.outputs}. Remove it; "
                "training.class-weights works with any number."
            )

    def tune_threshold(self, counts: Arrays, metric: str) -> float | None:
        return ClassificationCounts(**counts).best_threshold(self.positive or 0, metric)

    def summary(self) -> Metrics:
        positive = None if self.positive is None else self.classes[self.positive]
        return {"classes": self.classes, "positive_class": positive, "test_by_class": None}

    def format_metrics(self, metrics: Metrics, threshold: float | None = None) -> Iterator[str]:
        balanced, f1, auc = (metrics[name] for name in self.metric_names[1:])
        if balanced is None:
            yield f"Macro F1 {f1:.3f}. With one class only, balanced accuracy and AUC are undefined"
        else:
            area = "undefined" if auc is None else f"{auc:.3f}"
            yield f"Balanced accuracy {balanced:.1%}, macro F1 {f1:.3f}, AUC {area}"
        if threshold is not None and self.positive is not None:
            name = self.classes[self.positive]
            yield f"It predicts '{name}' from a probability of {threshold:.3g}."

    def format_details(self, metrics: Metrics) -> Iterator[str]:
        for name, each in metrics["by_class"].items():
            rates = each["recall"], each["precision"]
            recall, precision = ("-" if rate is None else f"{rate:.1%}" for rate in rates)
            yield f"  {name}: {each['rows']:,} present, recall {recall}, precision {precision}"

    def _predicted(self, logits: Array, threshold: float | None) -> Array:
        """Return the likeliest class, or the positive one if it reaches the threshold."""
        if threshold is None or (positive := self.positive) is None:
            return logits.argmax(axis=1)
        return np.where(softmax(logits)[:, positive] >= threshold, positive, 1 - positive)

    def _index(self, name: str, setting: str) -> int:
        [index] = self.encode_targets(np.array([name], dtype=object))
        if index < 0:
            fix = suggest(name, self.classes)
            raise FedGenError(f"{setting}: there is no class '{name}'. {fix}")
        return int(index)


def _typed(classes: list[str]) -> list[Any]:
    """Convert numbers and booleans, so that predictions compare equal to a frame's labels."""
    if {name.lower() for name in classes} == {"true", "false"}:
        return [name.lower() == "true" for name in classes]
    for kind in (int, float):
        with suppress(ValueError):
            if all(name in (text := str(kind(name)), text.removesuffix(".0")) for name in classes):
                return [kind(name) for name in classes]
    return classes
