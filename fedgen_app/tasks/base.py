"""A task is the interface between a kind of label and the rest of the program."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.tasks.weighted_means import Mean

if TYPE_CHECKING:
    from torch import Tensor

Metrics = dict[str, Any]

CERTAIN_LOGIT = 1000  # a class with it has a probability of exactly 1


class RowInfo(NamedTuple):
    """This is what a site knows of the rows that it scores, besides their targets."""

    clusters: Array | None = None  # rows of one cluster are not independent
    naive: Array | None = None  # the naive forecasts, from `encode_forecasts`
    people: Array | None = None  # each row's person or case, if some have several
    min_cell: int = 1  # the fewest people whose mean label may leave the site

    def fills_a_cell(self, rows: Array) -> bool:
        return len(rows if self.people is None else {*self.people[rows].tolist()}) >= self.min_cell


INDEPENDENT_ROWS = RowInfo()


class Contrast(NamedTuple):
    """A linear model's coefficients are reported for this combination of its outputs."""

    weights: Array
    intercept: float | None = 0  # to add to the model's own, or None if that means nothing


class Task(Protocol):
    """A task turns labels into targets, and a network's outputs into losses and predictions.

    Outputs are `[rows, outputs]`, and calibration may append columns to them. Targets have one
    entry per row, which may have several columns. `latest` is the label's last value in a window.
    """

    @property
    def name(self) -> str:
        """Return the value of `data.task`."""

    # The mean of `row_scores`, by which strategies, sites and personal models are ranked.
    score_name: ClassVar[str]
    # The metric that a result leads with. `NAME_interval` is its 95% interval.
    headline_name: ClassVar[str]
    # The metric on which two models are compared at a single site.
    site_metric_name: ClassVar[str]
    # The metrics that are reported for each site.
    metric_names: ClassVar[tuple[str, ...]]
    # Those that are reported for each subgroup.
    subgroup_metrics: ClassVar[tuple[str, ...]]
    # What a linear model's coefficient is reported as, and what the ONNX graph's output is called.
    effect_name: ClassVar[str]
    export_name: ClassVar[str]
    # Whether targets are class indices under cross-entropy, as some training code requires.
    has_classes: ClassVar[bool]
    # Whether predictions come with intervals, which are best calibrated at held-out sites.
    has_intervals: ClassVar[bool]
    # Whether the first column of targets is a measured quantity.
    has_quantities: ClassVar[bool]

    @property
    def classes(self) -> list[str]:
        """Return the names that a label can take, or none if it is a quantity."""

    @property
    def outputs(self) -> int:
        """Return the width of the network's last layer."""

    @property
    def sloped_outputs(self) -> int:
        """Return how many outputs the exact fit gives coefficients. The rest get intercepts."""

    @property
    def reads_latest(self) -> bool:
        """Tell whether predictions start from `latest`."""

    @property
    def is_affine(self) -> bool:
        """Tell whether there is one output, of which the prediction is an affine function."""

    @property
    def columns(self) -> list[str]:
        """Return the names of the columns that `activation` gives."""

    @property
    def training_rows(self) -> int:
        """Return the number of rows that the task was agreed from."""

    @property
    def strata(self) -> int:
        """Return the number of groups that `stratify` forms."""

    def encode_targets(self, labels: Array, latest: Array | None = None) -> Array:
        """Turn all the labels of one site's split into targets."""

    def encode_forecasts(self, naive: Array) -> Array:
        """Encode naive forecasts, `[rows, baselines, horizons]`, as labels are."""

    def starting_values(self, latest: Array | None, rows: int) -> Array | None:
        """Return the value that each row's prediction starts from, or None if they have none."""

    def is_known(self, targets: Array) -> Array:
        """Flag the rows that can be learnt from. The others are still scored."""

    def stratify(self, targets: Array) -> Array:
        """Return each row's group, which the audit and balanced scores treat as its class."""

    def outcomes(self, targets: Array) -> Array:
        """Return a code for each row, such that a rare one could single out its rows."""

    def loss(
        self,
        outputs: "Tensor",
        targets: "Tensor",
        class_weights: "Tensor | None" = None,
        reduction: str = "none",
    ) -> "Tensor":
        """Return each row's loss, or their `sum`. An unknown target has none."""

    def loss_and_slope(self, outputs: "Tensor", targets: "Tensor") -> tuple["Tensor", "Tensor"]:
        """Return the losses of `[rows, models, outputs]`, and their derivatives by the outputs."""

    def hessian(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        """Return the second derivatives of each row's loss, as `[rows, outputs, outputs]`."""

    def curvature(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        """Return the mean nonzero eigenvalue of each row's `hessian`, over the sloped outputs."""

    def constant_outputs(self, class_weights: Sequence[float] | None) -> Array:
        """Return the best outputs for a model that has no inputs, or nearly those."""

    def contrasts(self) -> dict[str, Contrast]:
        """Return, by name, the combinations of outputs for which coefficients are reported."""

    def activation(self, outputs: "Tensor", latest: "Tensor | None" = None) -> "Tensor":
        """Return what the exported ONNX graph gives: the numeric columns of `predict`."""

    @property
    def explained_name(self) -> str:
        """Return what `explained_output` gives, in words."""

    def explained_classes(self, outputs: Array, threshold: float | None) -> Array:
        """Return the class whose score is explained in each row, or zeros if there are none."""

    def explained_output(self, outputs: "Tensor", classes: "Tensor", latest: "Tensor") -> "Tensor":
        """Return the number that contributions add up to. `latest` is encoded as targets are."""

    def predict(
        self,
        outputs: Array,
        threshold: float | None,
        typed: bool = False,
        latest: Array | None = None,
    ) -> Arrays:
        """Return the prediction columns. With `typed`, numeric labels come back as numbers."""

    def row_scores(self, outputs: Array, targets: Array, threshold: float | None) -> Array:
        """Return each row's share of the score."""

    def counts(
        self,
        outputs: Array,
        targets: Array,
        threshold: float | None,
        info: RowInfo = INDEPENDENT_ROWS,
    ) -> Arrays:
        """Return the additive statistics that a site sends in place of its predictions."""

    def subgroup_means(
        self, outputs: Array, targets: Array, threshold: float | None, units: Array
    ) -> dict[str, Mean]:
        """Return those of `subgroup_metrics` that the rows define. `units` are independent."""

    def total(self, counts: Iterable[Arrays]) -> Arrays:
        """Add up several sites' counts."""

    def to_dense(self, counts: Arrays) -> Arrays:
        """Return the counts in arrays of fixed shapes, without any that cannot be added."""

    def from_dense(self, sums: Arrays) -> Arrays:
        """Return the counts whose dense arrays are these."""

    def count_rows(self, counts: Arrays) -> int | None:
        """Return the number of rows behind the counts, or None if they are inconsistent."""

    def metrics(self, counts: Arrays, sites: Iterable[Arrays] = ()) -> Metrics:
        """Return `rows`, each of `metric_names` and any details. The counts total any `sites`."""

    def headline(self, counts: Arrays, min_rows: int = 1) -> float | None:
        """Return the headline metric alone, or None if it rests on fewer than `min_rows`."""

    def initial_calibration(self) -> Array | None:
        """Return the scales and shifts that correct the outputs for how they are trained."""

    def recalibrate(self, counts: Arrays, current: Array | None) -> Array | None:
        """Return better scales and shifts, given held-out counts under the current ones."""

    def class_weights(self, setting: str | Mapping[str, float] | None) -> list[float] | None:
        """Resolve `training.class-weights`, or raise if it does not apply."""

    def check_threshold(self) -> None:
        """Raise if the `threshold` setting does not apply."""

    def tune_threshold(self, counts: Arrays, rule: str | Mapping[Any, float]) -> float | None:
        """Return the threshold that the setting asks for, or None if the rows cannot show it."""

    def summary(self) -> Metrics:
        """Return the task's own keys of `summary.json`."""

    def format_headline(self, metrics: Metrics) -> str:
        """Return the headline metric's value with its interval."""

    def format_metrics(self, metrics: Metrics, threshold: float | None = None) -> Iterator[str]:
        """Yield lines on the other metrics, and on any threshold."""

    def format_details(self, metrics: Metrics) -> Iterator[str]:
        """Yield the further lines that `fedgen evaluate` prints."""
