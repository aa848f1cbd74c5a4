"""Say how each metric is named, written and ranked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Metric:
    name: str
    spec: str = ".1%"  # or none, for a metric in the label's unit
    lower_is_better: bool = False
    low: float = 0
    high: float = 1

    @property
    def title(self) -> str:
        return self.name[:1].upper() + self.name[1:]

    @property
    def in_percent(self) -> bool:
        return self.spec.endswith("%")

    def format(self, value: float | None) -> str:
        if value is None:
            return "-"
        return format(value, self.spec) if self.spec else format_quantity(value)

    def merit(self, value: float) -> float:
        """Return the value with the sign under which higher is better."""
        return -value if self.lower_is_better else value


PROPORTION = Metric("")
_METRICS = {
    "auc": Metric("AUC", ".3f"),
    "r2": Metric("R²", ".3f", low=-math.inf),
    "mae": Metric("MAE", "", lower_is_better=True, high=math.inf),
    "rmse": Metric("RMSE", "", lower_is_better=True, high=math.inf),
    "brier": Metric("Brier score", ".4f", lower_is_better=True, high=2),
    "calibration_slope": Metric("calibration slope", ".2f", low=-math.inf, high=math.inf),
    "macro_f1": Metric("macro F1", ".3f"),
    "c_index": Metric("C-index", ".3f"),
    # Weighting for censoring can take a few rows' mean above 1.
    "integrated_brier": Metric("integrated Brier score", ".3f", True, high=math.inf),
}


def metric_of(key: str) -> Metric:
    return _METRICS.get(key) or Metric(key.replace("_", " "))


def seconds_per_round(seconds: Sequence[float]) -> float:
    """Return the median, without the first round if there are others, since it includes imports."""
    return median(seconds[1:] or seconds or [0])


def format_quantity(value: float) -> str:
    """Write four significant digits, or a whole number if it has more."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
