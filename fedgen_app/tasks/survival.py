"""Survival predicts the time to an event, from times that may be right-censored.

The hazard is constant within each of a few intervals (Friedman 1982), so the likelihood is a sum
over rows. The first output multiplies every interval's hazard, as in Cox's model. The others bend
the hazard over time, as orthogonal polynomials. The exact fit gives those only intercepts, so its
hazards are proportional, and a network may depart from that.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.metrics import format_quantity, metric_of
from fedgen_app.tasks.base import INDEPENDENT_ROWS, Contrast, Metrics, RowInfo
from fedgen_app.tasks.intervals import format_interval
from fedgen_app.tasks.life_tables import censoring_weights
from fedgen_app.tasks.numeric import MAX_LOG, NumericTask, as_tensor, bounded_exp
from fedgen_app.tasks.survival_counts import (
    SurvivalCounts,
    count_pairs,
    count_shapes,
    integral,
    site_counts,
)
from fedgen_app.tasks.weighted_means import Mean

if TYPE_CHECKING:
    from torch import Tensor

MAX_INTERVALS, MAX_OUTPUTS = 12, 4
MIN_EXPOSURE = 1e-3  # in expected events, for an event at the very start of its interval
AREA_STEPS = 64


def _polynomials(intervals: int) -> list[list[float]]:
    """Return `[intervals, outputs]`, whose columns are orthogonal with a mean square of 1."""
    powers = np.vander(np.linspace(-1, 1, intervals), min(intervals, MAX_OUTPUTS), increasing=True)
    columns, triangle = np.linalg.qr(powers)
    return list((columns * np.sign(triangle.diagonal()) * intervals**0.5).tolist())


_POLYNOMIALS = {count: _polynomials(count) for count in range(1, MAX_INTERVALS + 1)}


class Survival(NumericTask):
    """Targets are the time, whether the event was seen, and two columns for each of `times`.

    Those are the row's weight in the Brier score, and whether its site's follow-up gets that far.
    """

    name: Literal["survival"] = "survival"
    cuts: list[float]  # between the intervals
    hazards: list[float]  # of the training rows together, by interval
    times: list[float]  # at which the Brier score is taken
    survival_times: list[float]  # at which predictions give the survival probability

    score_name: ClassVar[str] = "integrated_brier"
    headline_name: ClassVar[str] = "c_index"
    site_metric_name: ClassVar[str] = "c_index"
    metric_names: ClassVar[tuple[str, ...]] = (
        *("c_index", "c_index_interval", "c_index_interval_over", "integrated_brier", "events"),
    )
    # The last two are the expected and the observed events per row, within its follow-up.
    subgroup_metrics: ClassVar[tuple[str, ...]] = (
        *("c_index", "integrated_brier", "mean_predicted", "mean_observed"),
    )
    effect_name: ClassVar[str] = "hazard_ratio"
    has_intervals: ClassVar[bool] = False
    has_quantities: ClassVar[bool] = False

    def __str__(self) -> str:
        return "survival"

    @property
    def outputs(self) -> int:
        return min(len(self.hazards), MAX_OUTPUTS)

    @property
    def sloped_outputs(self) -> int:
        return 1

    @property
    def reads_latest(self) -> bool:
        return False

    @property
    def strata(self) -> int:
        return 2

    @property
    def columns(self) -> list[str]:
        return ["prediction", "risk", *(f"survival_{each:.12g}" for each in self.survival_times)]

    def encode_targets(self, labels: Array, latest: Array | None = None) -> Array:
        weights = censoring_weights(labels[:, 0], labels[:, 1], np.array(self.times))
        reached = np.broadcast_to(weights.any(axis=0), weights.shape)
        return np.column_stack([labels, weights, reached]).astype(np.float32)

    def encode_forecasts(self, naive: Array) -> Array:
        return naive

    def stratify(self, targets: Array) -> Array:
        return targets[:, 1].astype(np.int64)

    def outcomes(self, targets: Array) -> Array:
        return self.stratify(targets)

    def hessian(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        basis = self._basis(outputs)
        expected = self._exposures(targets.to(outputs))[0] * bounded_exp(outputs @ basis.T)[1]
        return basis.T * expected[:, None] @ basis

    def curvature(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        return self.hessian(outputs, targets)[:, 0, 0]

    def contrasts(self) -> dict[str, Contrast]:
        return {"": Contrast(np.eye(self.outputs)[0], None)}

    def activation(self, outputs: "Tensor", latest: "Tensor | None" = None) -> "Tensor":
        """Return the restricted mean survival time, the relative risk and the probabilities."""
        import torch

        last = self.times[-1]
        middles = [(step + 0.5) * last / AREA_STEPS for step in range(AREA_STEPS)]
        mean = (-self._cumulative(outputs, middles)).exp().mean(dim=1, keepdim=True) * last
        probabilities = (-self._cumulative(outputs, self.survival_times)).exp()
        return torch.cat([mean, self._risks(outputs), probabilities], dim=1)

    @property
    def explained_name(self) -> str:
        return "the logarithm of the relative risk"

    def explained_output(self, outputs: "Tensor", classes: "Tensor", latest: "Tensor") -> "Tensor":
        return self._risks(outputs)[:, 0].log()

    def row_scores(self, outputs: Array, targets: Array, threshold: float | None) -> Array:
        errors = self._brier_terms(self._survival(outputs), targets)
        return integral(errors, targets[:, 2 + len(self.times) :] > 0)

    def counts(
        self,
        outputs: Array,
        targets: Array,
        threshold: float | None,
        info: RowInfo = INDEPENDENT_ROWS,
    ) -> Arrays:
        survival, risks = self._survival(outputs), self._risks(as_tensor(outputs)).log().numpy()
        reached = targets[:, 2 + len(self.times) :]
        errors = (
            self._brier_terms(each, targets) for each in (survival, self._survival(0 * outputs[:1]))
        )
        brier = np.stack([*errors, reached]).sum(axis=1)
        labels = targets[:, :2].astype(np.float64)
        return site_counts(labels, risks[:, 0], survival, info) | {"brier": brier}

    def subgroup_means(
        self, outputs: Array, targets: Array, threshold: float | None, units: Array
    ) -> dict[str, Mean]:
        logs, (times, events) = as_tensor(outputs), targets[:, :2].astype(np.float64).T
        ratios = bounded_exp(logs @ self._basis(logs).T)[0]
        expected = (self._expected(as_tensor(times)[:, None]) * ratios).sum(dim=1).numpy()
        means = {
            "integrated_brier": Mean.of(self.row_scores(outputs, targets, threshold)),
            "mean_predicted": Mean.of(expected),
            "mean_observed": Mean.of(events),
        }
        risks = self._risks(logs).numpy()[:, 0]
        (concordant, pairs), variance = count_pairs(times, events, risks, units)
        if not pairs:
            return means
        share = concordant / pairs
        return means | {"c_index": Mean.of_pairs(pairs, share, variance / pairs**2, events.sum())}

    def to_dense(self, counts: Arrays) -> Arrays:
        """Without its cells, a site has only the pairs among its own rows."""
        return super().to_dense(counts) | {"pairs": counts["pairs"] * [[1], [0]]}

    def metrics(self, counts: Arrays, sites: Iterable[Arrays] = ()) -> Metrics:
        found = SurvivalCounts(counts, np.array(self.times))
        intervals = found.intervals(list(sites), lambda some: self.headline(self.total(some)))
        is_counted = counts["cells"][:, 0].sum() >= 0.9 * found.rows
        scores = {
            "rows": found.rows,
            "events": found.events if is_counted else None,
            "c_index": found.c_index,
        }
        return scores | intervals | found.brier_scores() | {"risk_groups": found.risk_groups()}

    def headline(self, counts: Arrays, min_rows: int = 1) -> float | None:
        found = SurvivalCounts(counts, np.array(self.times))
        return None if min_rows > max(found.events, 1) else found.c_index

    def initial_calibration(self) -> None:
        return None

    def recalibrate(self, counts: Arrays, current: Array | None) -> Array | None:
        return current

    def summary(self) -> Metrics:
        details = ("baseline_brier", "brier_by_time", "risk_groups")
        return {"survival_times": self.survival_times} | {f"test_{key}": None for key in details}

    def format_headline(self, metrics: Metrics) -> str:
        if (score := metrics["c_index"]) is None:
            return "undefined, as no row outlasts another's event"
        return format_interval(score, metrics["c_index_interval"], metric_of("c_index"))

    def format_metrics(self, metrics: Metrics, threshold: float | None = None) -> Iterator[str]:
        first, last = map(format_quantity, (self.times[0], self.times[-1]))
        against = f", against {metrics['baseline_brier']:.3f} without features"
        score = f"{metrics['integrated_brier']:.3f}"
        yield f"Integrated Brier score from time {first} to {last}: {score}{against}."

    def format_details(self, metrics: Metrics) -> Iterator[str]:
        for name, group in metrics["risk_groups"].items():
            if group["observed"]:
                time = format_quantity(group["times"][-1])
                shares = f"{group['observed'][-1]:.1%}, and {group['predicted'][-1]:.1%} predicted"
                yield f"  {name} risk: survival to time {time} is {shares}"

    def _count_shapes(self) -> dict[str, tuple[int, ...]]:
        return count_shapes(len(self.times))

    def _basis(self, like: "Tensor") -> "Tensor":
        return like.new_tensor(_POLYNOMIALS[len(self.hazards)])

    def _expected(self, times: "Tensor") -> "Tensor":
        """Return the events that the training hazards give in each interval, up to `[..., 1]`."""
        starts = times.new_tensor([0, *self.cuts])
        widths = times.new_tensor([*self.cuts, 1e30]) - starts
        return (times - starts).clamp(min=0).minimum(widths) * times.new_tensor(self.hazards)

    def _exposures(self, targets: "Tensor") -> tuple["Tensor", "Tensor"]:
        """Return the expected and the observed events in each interval."""
        times, events = targets[..., :1], targets[..., 1:2]
        edges = times.new_tensor([-1, *self.cuts, np.inf])
        observed = events * ((edges[:-1] < times) & (times <= edges[1:]))
        return self._expected(times).maximum(observed * MIN_EXPOSURE), observed

    def _losses(self, outputs: "Tensor", targets: "Tensor") -> tuple["Tensor", "Tensor"]:
        """Return half the Poisson deviance over the intervals, which is never negative."""
        basis, (expected, observed) = self._basis(outputs), self._exposures(targets)
        logs = outputs @ basis.T
        ratios, slopes = bounded_exp(logs)
        losses = expected * ratios - observed * (1 + logs) - observed.xlogy(expected)
        return losses.sum(dim=-1).clamp(min=0), (expected * slopes - observed) @ basis

    def _cumulative(self, outputs: "Tensor", times: list[float]) -> "Tensor":
        ratios = (outputs @ self._basis(outputs).T).clamp(-4 * MAX_LOG, 4 * MAX_LOG).exp()
        return ratios @ self._expected(outputs.new_tensor(times)[:, None]).T

    def _risks(self, outputs: "Tensor") -> "Tensor":
        """Return the cumulative hazard up to the last of `times`, over the training rows'."""
        last = self.times[-1:]
        return self._cumulative(outputs, last) / self._expected(outputs.new_tensor(last)).sum()

    def _survival(self, outputs: Array) -> Array:
        return (-self._cumulative(as_tensor(outputs), self.times)).exp().numpy()

    def _brier_terms(self, survival: Array, targets: Array) -> Array:
        survives = targets[:, :1] > np.array(self.times, dtype=np.float32)
        return targets[:, 2 : 2 + len(self.times)] * (survives - survival) ** 2
