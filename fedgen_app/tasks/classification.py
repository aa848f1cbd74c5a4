"""Classification has one logit per class, and trains by cross-entropy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.metrics import metric_of
from fedgen_app.common.normalize import BOOLEANS, is_boolean_pair, value_key
from fedgen_app.config.data import DataSettings
from fedgen_app.tasks import baselines, calibration, class_labels
from fedgen_app.tasks.base import INDEPENDENT_ROWS, Contrast, Metrics, RowInfo
from fedgen_app.tasks.class_counts import ClassificationCounts, softmax
from fedgen_app.tasks.intervals import format_interval
from fedgen_app.tasks.score_histograms import CENTRES, best_threshold, sigmoid
from fedgen_app.tasks.weighted_means import Mean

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
    # The class weights, if probabilities are corrected for them. Then predictions apply them.
    decision_weights: list[float] | None = None

    score_name: ClassVar[str] = "accuracy"
    headline_name: ClassVar[str] = "auc"
    site_metric_name: ClassVar[str] = "auc"
    metric_names: ClassVar[tuple[str, ...]] = (
        *("accuracy", "balanced_accuracy", "macro_f1", "auc", "auc_interval", "auc_interval_over"),
        *("brier", "calibration_slope", "mean_predicted", "mean_observed", "reliability"),
        *("effective_rows", "baselines"),
    )
    subgroup_metrics: ClassVar[tuple[str, ...]] = (
        *("auc", "accuracy", "brier", "mean_predicted", "mean_observed"),
        *("sensitivity", "specificity"),
    )
    effect_name: ClassVar[str] = "odds_ratio"
    export_name: ClassVar[str] = "probabilities"
    has_classes: ClassVar[bool] = True
    has_intervals: ClassVar[bool] = False
    has_quantities: ClassVar[bool] = False

    @classmethod
    def agree(
        cls, sites: Sequence[Mapping[str, int]], data: DataSettings, keep_zeros: bool
    ) -> Self:
        """Build the task from each training site's `shareable_classes`."""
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

    def matches(self, stored: object) -> bool:
        """Tell whether a stored run had these classes, and these counts if it recorded any."""
        if not isinstance(stored, Classification):
            return False
        return self.classes == stored.classes and stored.class_rows in ([], self.class_rows)

    def __str__(self) -> str:
        return f"{len(self.classes)} classes"

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def sloped_outputs(self) -> int:
        return self.outputs

    @property
    def reads_latest(self) -> bool:
        return False

    @property
    def is_affine(self) -> bool:
        return False

    @property
    def columns(self) -> list[str]:
        return self.classes

    @property
    def training_rows(self) -> int:
        return sum(self.class_rows)

    @property
    def strata(self) -> int:
        return len(self.classes)

    def encode_targets(self, labels: Array, latest: Array | None = None) -> Array:
        key = partial(value_key, match_case=self.match_case, keep_zeros=self.keep_zeros)
        return class_labels.class_indices(labels, self.classes, key)

    def encode_forecasts(self, naive: Array) -> Array:
        return self.encode_targets(naive.reshape(-1)).reshape(naive.shape)

    def starting_values(self, latest: Array | None, rows: int) -> Array | None:
        return None

    def is_known(self, targets: Array) -> Array:
        return targets >= 0

    def stratify(self, targets: Array) -> Array:
        return targets

    def outcomes(self, targets: Array) -> Array:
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

    def loss_and_slope(self, outputs: "Tensor", targets: "Tensor") -> tuple["Tensor", "Tensor"]:
        # With the few classes last, a softmax cannot fill the processor's vectors.
        logs = outputs.permute(2, 0, 1).contiguous().log_softmax(dim=0)
        is_label = (targets.new_tensor(range(self.outputs))[:, None] == targets)[..., None].to(logs)
        return -(logs * is_label).sum(dim=0), (logs.exp() - is_label).permute(1, 2, 0)

    def curvature(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        return (1 - outputs.softmax(dim=1).square().sum(dim=1)).clamp(min=0) / (self.outputs - 1)

    def hessian(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        shares = outputs.softmax(dim=1)
        return shares.diag_embed() - shares[:, :, None] * shares[:, None]

    def constant_outputs(self, class_weights: Sequence[float] | None) -> Array:
        logs = np.log(np.maximum(self.class_rows, 1) * np.array(class_weights or 1))
        return logs - logs.mean()

    def contrasts(self) -> dict[str, Contrast]:
        """Set each class against the negative one or, with several, against the commonest."""
        base = int(np.argmax(self.class_rows)) if self.positive is None else 1 - self.positive
        units = np.eye(self.outputs)
        return {
            name: Contrast(units[at] - units[base])
            for at, name in enumerate(self.classes)
            if at != base
        }

    def activation(self, outputs: "Tensor", latest: "Tensor | None" = None) -> "Tensor":
        return outputs.softmax(dim=1)

    @property
    def explained_name(self) -> str:
        if self.positive is None:
            return "the logit of the predicted class, less the mean of the other classes'"
        return f"the log-odds of '{self.classes[self.positive]}'"

    def explained_classes(self, outputs: Array, threshold: float | None) -> Array:
        if self.positive is None:
            return self.predicted(outputs, threshold)
        return np.full(len(outputs), self.positive)

    def explained_output(self, outputs: "Tensor", classes: "Tensor", latest: "Tensor") -> "Tensor":
        own = outputs.gather(1, classes[:, None])[:, 0]
        return own - (outputs.sum(dim=1) - own) / (self.outputs - 1)

    def predict(
        self,
        outputs: Array,
        threshold: float | None,
        typed: bool = False,
        latest: Array | None = None,
    ) -> Arrays:
        names = np.array(_typed(self.classes) if typed else self.classes)
        columns = zip(self.classes, softmax(outputs).T, strict=True)
        probabilities = {f"probability_{name}": each for name, each in columns}
        return {"prediction": names[self.predicted(outputs, threshold)], **probabilities}

    def row_scores(self, outputs: Array, targets: Array, threshold: float | None) -> Array:
        return self.predicted(outputs, threshold) == targets

    def counts(
        self,
        outputs: Array,
        targets: Array,
        threshold: float | None,
        info: RowInfo = INDEPENDENT_ROWS,
    ) -> Arrays:
        predicted = self.predicted(outputs, threshold)
        return ClassificationCounts.of(
            outputs, targets, predicted, info.clusters, info.naive
        ).arrays

    def subgroup_means(
        self, outputs: Array, targets: Array, threshold: float | None, units: Array
    ) -> dict[str, Mean]:
        predicted, rows = self.predicted(outputs, threshold), len(targets)
        found = ClassificationCounts.of(outputs, targets, predicted, units)
        means = {"accuracy": Mean(rows, found.accuracy), "brier": Mean(rows, found.brier)}
        if found.auc is not None:
            pairs, variance = (
                (rows**2 - int(found.actual @ found.actual)) / 2,
                found.variances.max(),
            )
            rare_rows = rows - found.actual.max()
            means["auc"] = Mean.of_pairs(pairs, found.auc, variance / rows**2, rare_rows)
        if self.positive is None:
            return means
        is_positive, is_flagged = targets == self.positive, predicted == self.positive
        return means | {
            "mean_predicted": Mean.of(softmax(outputs)[:, self.positive]),
            "mean_observed": Mean.of(is_positive),
            "sensitivity": Mean.of(is_flagged[is_positive]),
            "specificity": Mean.of(~is_flagged[~is_positive]),
        }

    def total(self, counts: Iterable[Arrays]) -> Arrays:
        return ClassificationCounts.total([ClassificationCounts(**each) for each in counts]).arrays

    def to_dense(self, counts: Arrays) -> Arrays:
        return ClassificationCounts(**counts).to_dense()

    def from_dense(self, sums: Arrays) -> Arrays:
        return ClassificationCounts.from_dense(sums).arrays

    def count_rows(self, counts: Arrays) -> int | None:
        is_consistent = ClassificationCounts(**counts).is_consistent(self.outputs)
        return int(counts["actual"].sum()) if is_consistent else None

    def metrics(self, counts: Arrays, sites: Iterable[Arrays] = ()) -> Metrics:
        found = ClassificationCounts(**counts)
        interval, over = found.auc_interval([ClassificationCounts(**each) for each in sites])
        # With several classes, each row counts once for each of them.
        is_binary = self.positive is not None
        others, own = found.histogram[self.positive] if is_binary else found.histogram.sum(axis=0)
        rows = int(found.actual.sum())
        return {
            "rows": rows,
            **{
                name: getattr(found, name) for name in ("accuracy", "balanced_accuracy", "macro_f1")
            },
            "effective_rows": found.effective_rows,
            "auc": found.auc,
            "auc_interval": interval,
            "auc_interval_over": over,
            "brier": found.brier,
            "calibration_slope": calibration.calibration_slope(others, own),
            "mean_predicted": float((others + own) @ sigmoid(CENTRES) / rows)
            if is_binary
            else None,
            "mean_observed": float(own.sum() / rows) if is_binary else None,
            "reliability": calibration.reliability(others, own, by_width=not is_binary),
            "baselines": baselines.baseline_metrics(found.naive_hits, "accuracy") or None,
            "by_class": found.by_class(self.classes),
        }

    def headline(self, counts: Arrays, min_rows: int = 1) -> float | None:
        found = ClassificationCounts(**counts)
        return found.auc if found.actual.sum() - found.actual.max() >= min_rows else None

    def decide_by(self, setting: str | Mapping[str, float] | None) -> None:
        """Apply the class weights to predictions, so that probabilities can do without them."""
        self.decision_weights = self.class_weights(setting)

    def initial_calibration(self) -> Array | None:
        if not (weights := self.decision_weights):
            return None
        return np.array([np.ones(self.outputs), -np.log(weights)])

    def recalibrate(self, counts: Arrays, current: Array | None) -> Array | None:
        found, shift = ClassificationCounts(**counts), np.zeros(self.outputs)
        if found.auc is None:
            return current
        if self.outputs == 2:
            scale, shift[1] = calibration.platt_scaling(*found.histogram[1])
        else:
            scale = calibration.temperature_scale(found.scaled_losses)
        scales, shifts = (np.ones(self.outputs), 0) if current is None else current
        return np.array([scale * scales, scale * shifts + shift])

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

    def tune_threshold(self, counts: Arrays, rule: str | Mapping[Any, float]) -> float | None:
        [(metric, target)] = [(rule, None)] if isinstance(rule, str) else rule.items()
        others, own = ClassificationCounts(**counts).histogram[self.positive or 0]
        return best_threshold(others, own, metric, target)

    def summary(self) -> Metrics:
        positive = None if self.positive is None else self.classes[self.positive]
        return {"classes": self.classes, "positive_class": positive, "test_by_class": None}

    def format_headline(self, metrics: Metrics) -> str:
        if metrics["auc"] is None:
            return "undefined, as all rows are of one class"
        return format_interval(metrics["auc"], metrics["auc_interval"], metric_of("auc"))

    def format_metrics(self, metrics: Metrics, threshold: float | None = None) -> Iterator[str]:
        majority = max(each["rows"] for each in metrics["by_class"].values()) / metrics["rows"]
        balanced, slope = metrics["balanced_accuracy"], metrics["calibration_slope"]
        yield (
            f"Accuracy {metrics['accuracy']:.1%}, against {majority:.1%} for the majority class. "
            + ("" if balanced is None else f"Balanced accuracy {balanced:.1%}. ")
            + f"Macro F1 {metrics['macro_f1']:.3f}."
        )
        yield from baselines.format_naive(metrics["baselines"], "accuracy")
        yield from baselines.format_unbeaten(metrics["baselines"], "accuracy")
        calibrated = "" if slope is None else f", calibration slope {slope:.2f}"
        yield f"Brier score {metrics['brier']:.3f}{calibrated}."
        if threshold is not None and self.positive is not None:
            name = self.classes[self.positive]
            recall, precision = _rates(metrics["by_class"][name])
            reached = f"sensitivity {recall}, precision {precision}"
            yield f"It predicts '{name}' from a probability of {threshold:.3g}: {reached}."

    def format_details(self, metrics: Metrics) -> Iterator[str]:
        for name, each in metrics["by_class"].items():
            recall, precision = _rates(each)
            yield f"  {name}: {each['rows']:,} present, recall {recall}, precision {precision}"

    def predicted(self, logits: Array, threshold: float | None) -> Array:
        """Return the likeliest class by weight, or the positive one if it reaches the threshold."""
        if threshold is None or (positive := self.positive) is None:
            weights = self.decision_weights
            return (logits + np.log(weights) if weights else logits).argmax(axis=1)
        return np.where(softmax(logits)[:, positive] >= threshold, positive, 1 - positive)

    def _index(self, name: str, setting: str) -> int:
        [index] = self.encode_targets(np.array([name], dtype=object))
        if index < 0:
            fix = suggest(name, self.classes)
            raise FedGenError(f"{setting}: there is no class '{name}'. {fix}")
        return int(index)


def _rates(scores: Metrics) -> list[str]:
    return ["-" if scores[key] is None else f"{scores[key]:.1%}" for key in ("recall", "precision")]


def _typed(classes: list[str]) -> list[Any]:
    """Convert numbers and booleans, so that predictions compare equal to a frame's labels."""
    if {name.lower() for name in classes} == {"true", "false"}:
        return [name.lower() == "true" for name in classes]
    for kind in (int, float):
        with suppress(ValueError):
            if all(name in (text := str(kind(name)), text.removesuffix(".0")) for name in classes):
                return [kind(name) for name in classes]
    return classes
