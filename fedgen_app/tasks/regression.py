"""Regression predicts a quantity, or its value at each of some horizons, with a 90% interval.

The label is standardised, and its variance is taken to grow as its mean to some `power`.

- With a power of 0 the loss is Huber's, which is least squares but for entry errors.
- A skewed label that is never negative gets a log link and the Tweedie deviance (Jørgensen 1987).
  Its predictions are still means, so they add up to the right total.
- A forecast predicts the change from the label's latest value, so it starts from persistence and
  follows a level that training never saw. Its loss is nearly the absolute error.

Intervals are conformal (Lei et al. 2018), on the scale that stabilises that variance.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.metrics import format_quantity, metric_of
from fedgen_app.tasks import baselines, residuals
from fedgen_app.tasks.base import INDEPENDENT_ROWS, Contrast, Metrics, RowInfo
from fedgen_app.tasks.intervals import format_interval
from fedgen_app.tasks.numeric import MAX_LOG, NumericTask, as_tensor, bounded_exp
from fedgen_app.tasks.regression_counts import (
    RegressionCounts,
    count_shapes,
    error_counts,
    is_covered,
)
from fedgen_app.tasks.weighted_means import Mean

if TYPE_CHECKING:
    from torch import Tensor


HUBER, FORECAST_HUBER = 3.0, 0.5  # in standard deviations, and in typical changes
MIN_VARIANCE = 0.1  # of the training labels'. A site with less has an R² that says nothing.


class Regression(NumericTask):
    """Targets are the label at each horizon and then `latest`, all less `centre` over `scale`."""

    name: Literal["regression"] = "regression"
    mean: float
    spread: float  # the standard deviation, without outliers
    centre: float
    scale: float
    power: float = 0
    floor: float | None = None  # of predictions
    ceiling: float | None = None  # above which a skewed label is an entry error, and has no loss
    least_squares: bool = False
    cuts: list[float] = []  # between the audit's strata
    horizons: list[int] = [0]
    changes: list[float] = []  # the mean absolute one by horizon, if predictions start from latest

    score_name: ClassVar[str] = "mae"
    headline_name: ClassVar[str] = "r2"
    site_metric_name: ClassVar[str] = "mae"
    metric_names: ClassVar[tuple[str, ...]] = (
        *("mae", "mae_interval", "rmse", "r2", "r2_interval", "r2_interval_over"),
        *("interval_coverage", "interval_width", "baselines"),
    )
    subgroup_metrics: ClassVar[tuple[str, ...]] = (
        *("mae", "squared_error", "interval_coverage", "mean_predicted", "mean_observed"),
    )
    effect_name: ClassVar[str] = "coefficient"
    has_intervals: ClassVar[bool] = True
    has_quantities: ClassVar[bool] = True

    def __str__(self) -> str:
        if self.horizons == [0]:
            return "regression"
        return f"forecasting {', '.join(map(str, self.horizons))} ahead"

    @property
    def outputs(self) -> int:
        return len(self.horizons)

    @property
    def sloped_outputs(self) -> int:
        return self.outputs

    @property
    def reads_latest(self) -> bool:
        return bool(self.changes)

    @property
    def is_affine(self) -> bool:
        return self.outputs == 1 and not (self.power or self.changes)

    @property
    def strata(self) -> int:
        return len(self.cuts) + 1

    @property
    def columns(self) -> list[str]:
        suffixes = ["", *(f"_{each}" for each in self.horizons[1:])]
        return [name + each for each in suffixes for name in ("prediction", "lower", "upper")]

    def encode_targets(self, labels: Array, latest: Array | None = None) -> Array:
        return self.encode_forecasts(np.column_stack([labels, self._filled(latest, len(labels))]))

    def starting_values(self, latest: Array | None, rows: int) -> Array | None:
        return self._filled(latest, rows) if self.reads_latest else None

    def _filled(self, latest: Array | None, rows: int) -> Array:
        """Return `latest`, with the training mean for a window that has no reading."""
        return np.full(rows, self.mean) if latest is None else np.nan_to_num(latest, nan=self.mean)

    def encode_forecasts(self, naive: Array) -> Array:
        return ((naive - self.centre) / self.scale).clip(-1e15, 1e15).astype(np.float32)

    def stratify(self, targets: Array) -> Array:
        return np.searchsorted(self.encode_forecasts(np.array(self.cuts)), targets[:, 0])

    def outcomes(self, targets: Array) -> Array:
        return np.zeros(len(targets), dtype=np.int64)

    def hessian(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        return self._derivatives(outputs, targets.to(outputs))[2].diag_embed()

    def curvature(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        return self._derivatives(outputs, targets.to(outputs))[2].mean(dim=1)

    def contrasts(self) -> dict[str, Contrast]:
        units = zip(self.horizons, self.scale * np.eye(self.outputs), strict=True)
        return {str(horizon or ""): Contrast(each, self.centre) for horizon, each in units}

    def activation(self, outputs: "Tensor", latest: "Tensor | None" = None) -> "Tensor":
        standardised = None if latest is None else (latest[:, None] - self.centre) / self.scale
        return self._bounds(outputs, standardised).flatten(1) * self.scale + self.centre

    @property
    def explained_name(self) -> str:
        return "the prediction"

    def explained_output(self, outputs: "Tensor", classes: "Tensor", latest: "Tensor") -> "Tensor":
        return self._predicted(outputs, latest[:, None])[:, 0] * self.scale + self.centre

    def row_scores(self, outputs: Array, targets: Array, threshold: float | None) -> Array:
        predicted = self._predicted(as_tensor(outputs), as_tensor(targets[:, -1:])).numpy()
        return np.abs(predicted - targets[:, :-1]).mean(axis=1) * self.scale

    def counts(
        self,
        outputs: Array,
        targets: Array,
        threshold: float | None,
        info: RowInfo = INDEPENDENT_ROWS,
    ) -> Arrays:
        labels, latest = as_tensor(targets[:, :-1]), as_tensor(targets[:, -1:])
        bounds = self._bounds(as_tensor(outputs), latest)
        stabilised = self._stabilised(labels) - self._stabilised(bounds[..., 0])
        mean = (self.mean - self.centre) / self.scale
        counts = error_counts(bounds.numpy(), labels.numpy(), mean, info)
        return counts | {
            "residuals": residuals.histograms(stabilised.numpy()[: counts["sizes"][2]])
        }

    def subgroup_means(
        self, outputs: Array, targets: Array, threshold: float | None, units: Array
    ) -> dict[str, Mean]:
        bounds = self._bounds(as_tensor(outputs), as_tensor(targets[:, -1:])).numpy()
        (predicted, lower, upper), labels = np.moveaxis(bounds, 2, 0), targets[:, :-1]
        errors = (predicted - labels) * self.scale
        return {
            "mae": Mean.of(np.abs(errors).mean(axis=1), units),
            "squared_error": Mean.of(np.square(errors).mean(axis=1)),
            "interval_coverage": Mean.of(is_covered(labels, lower, upper).mean(axis=1)),
            # These are of the first horizon, as those of two would differ by single readings.
            "mean_predicted": Mean.of(predicted[:, 0] * self.scale + self.centre),
            "mean_observed": Mean.of(labels[:, 0].astype(np.float64) * self.scale + self.centre),
        }

    def metrics(self, counts: Arrays, sites: Iterable[Arrays] = ()) -> Metrics:
        found = RegressionCounts(counts, self.centre, self.scale)
        sums = [each | {"cells": each["cells"][:0]} for each in sites]
        by_horizon = {str(each): found.at(at) for at, each in enumerate(self.horizons)}
        return {
            "rows": found.rows,
            **found.at(slice(None)),
            **found.intervals(sums, lambda some: self.headline(self.total(some))),
            **found.pictures(),
            "by_horizon": None if self.horizons == [0] else by_horizon,
        }

    def headline(self, counts: Arrays, min_rows: int = 1) -> float | None:
        found = RegressionCounts(counts, self.centre, self.scale)
        is_uniform = found.variance() < MIN_VARIANCE * (self.spread / self.scale) ** 2
        return None if min_rows > 1 and (found.rows < min_rows or is_uniform) else found.r2()

    def initial_calibration(self) -> Array:
        """Append the margins of the intervals, which for now span most training labels."""
        margin = residuals.NORMAL_MARGIN * self.spread / self.scale * (1 - self.power / 2)
        return self._calibration(np.tile([-margin, margin], (self.outputs, 1)))

    def recalibrate(self, counts: Arrays, current: Array | None) -> Array | None:
        margins = [each for each in map(residuals.margins, counts["residuals"]) if each]
        return self._calibration(np.array(margins)) if margins else current

    def summary(self) -> Metrics:
        details = ("by_horizon", "by_prediction", "error_histogram")
        horizons = {"horizons": None if self.horizons == [0] else self.horizons}
        return horizons | {f"test_{key}": None for key in details}

    def format_headline(self, metrics: Metrics) -> str:
        if metrics["r2"] is None:
            return "undefined, as the labels are too few or all alike"
        return format_interval(metrics["r2"], metrics["r2_interval"], metric_of("r2"))

    def format_metrics(self, metrics: Metrics, threshold: float | None = None) -> Iterator[str]:
        line = f"MAE {format_quantity(metrics['mae'])} and RMSE {format_quantity(metrics['rmse'])}"
        if mean := metrics["baselines"].get("mean"):
            mae, rmse = format_quantity(mean["mae"]), format_quantity(mean["rmse"])
            line += f", against {mae} and {rmse} for the training mean"
        yield f"{line}."
        yield from baselines.format_naive(metrics["baselines"], "mae")
        yield from baselines.format_unbeaten(metrics["baselines"], "mae")
        width = metrics["interval_width"]
        widths = "" if width is None else f", and are {format_quantity(width)} wide on average"
        yield f"The 90% intervals cover {metrics['interval_coverage']:.1%} of the labels{widths}."

    def format_details(self, metrics: Metrics) -> Iterator[str]:
        for horizon, each in metrics["by_horizon"].items() if self.outputs > 1 else ():
            lines = [*baselines.format_naive(each["baselines"], "mae")]
            yield f"  {horizon} ahead: MAE {format_quantity(each['mae'])}. {' '.join(lines)}"

    def _count_shapes(self) -> dict[str, tuple[int, ...]]:
        return count_shapes(self.outputs) | {"residuals": (self.outputs, residuals.BINS)}

    def _calibration(self, margins: Array) -> Array:
        shifts = np.concatenate([np.zeros(self.outputs), *margins.T])
        return np.array([np.ones_like(shifts), shifts])

    def _losses(self, outputs: "Tensor", targets: "Tensor") -> tuple["Tensor", "Tensor"]:
        losses, slopes, _ = self._derivatives(outputs, targets)
        return losses.sum(dim=-1), slopes

    def _derivatives(self, outputs: "Tensor", targets: "Tensor") -> tuple["Tensor", ...]:
        """Return each output's loss, and its first and second derivatives."""
        labels, latest = targets[..., :-1], targets[..., -1:]
        if self.changes:
            changes = (self._stabilised(labels) - self._stabilised(latest)) / self._steps(outputs)
            return _huber(outputs - changes, FORECAST_HUBER)
        if self.power:
            limit = (self.ceiling or np.inf) / self.scale
            terms = _tweedie(outputs, labels.clamp(0, limit), self.power)
            return tuple(each * (labels <= limit) for each in terms)
        return _huber(outputs - labels, 1e18 if self.least_squares else HUBER)

    def _steps(self, like: "Tensor") -> "Tensor":
        """Return the typical change at each horizon, on the stabilised scale."""
        return like.new_tensor(self.changes) * ((1 - self.power / 2) / self.scale)

    def _stabilised(self, values: "Tensor") -> "Tensor":
        return values.sign() * values.abs() ** (1 - self.power / 2) if self.power else values

    def _restored(self, values: "Tensor") -> "Tensor":
        if self.floor is not None:
            values = values.clamp(min=(self.floor - self.centre) / self.scale)
        return values ** (2 / (2 - self.power)) if self.power else values

    def _predicted(self, outputs: "Tensor", latest: Any) -> "Tensor":
        outputs = outputs[:, : self.outputs]
        if self.changes:
            return self._restored(self._stabilised(latest) + self._steps(outputs) * outputs)
        return outputs.clamp(max=MAX_LOG).exp() if self.power else self._restored(outputs)

    def _bounds(self, outputs: "Tensor", latest: "Tensor | None") -> "Tensor":
        """Return each prediction with its lower and upper bound, as `[rows, horizons, 3]`."""
        import torch

        predicted, count = self._predicted(outputs, latest), self.outputs
        margins = outputs[:, count : 2 * count], outputs[:, 2 * count :]
        lower, upper = (self._restored(self._stabilised(predicted) + each) for each in margins)
        return torch.stack([predicted, lower.minimum(predicted), upper.maximum(predicted)], dim=2)


def _huber(errors: "Tensor", limit: float) -> tuple["Tensor", ...]:
    """Scale the loss so that beyond a small limit its slope is 1, as the absolute error's is."""
    limited, factor = errors.clamp(-limit, limit), 1 / min(limit, 1)
    terms = limited * (errors - limited / 2), limited, (errors.abs() < limit).to(errors)
    return tuple(factor * each for each in terms)


def _tweedie(logs: "Tensor", labels: "Tensor", power: float) -> tuple["Tensor", ...]:
    """Return half the deviance of the mean `exp(logs)`. A power of 1 is Poisson's."""
    rising, rising_slope = bounded_exp((2 - power) * logs)
    if power == 1:
        losses = rising - labels * logs + labels.xlogy(labels) - labels
        return losses.clamp(min=0), rising_slope - labels, rising_slope.expand_as(losses)
    falling, falling_slope = (labels * each for each in bounded_exp((1 - power) * logs))
    least = labels ** (2 - power) / ((2 - power) * (power - 1))
    losses = rising / (2 - power) + falling / (power - 1) - least
    bend = (2 - power) * rising_slope + (power - 1) * falling_slope
    return losses.clamp(min=0), rising_slope - falling_slope, bend
