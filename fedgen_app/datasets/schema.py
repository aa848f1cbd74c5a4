"""The schema is the encoding that all sites share, agreed from their statistics alone.

Numbers and one-hot columns alike are standardised: FedGen compares the weights of different
features, and that is fair only when their inputs are on one scale.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, model_serializer, model_validator

from fedgen_app.common import limits
from fedgen_app.common.arrays import Indices
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import join_limited
from fedgen_app.config.data import DataSettings
from fedgen_app.config.settings import ModelSettings
from fedgen_app.datasets.differences.reference import References
from fedgen_app.datasets.features.base import Inputs, Reports, Standardised
from fedgen_app.datasets.features.blocks import prepare_numbers
from fedgen_app.datasets.features.media import Pixels
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.datasets.features.packed import by_columns
from fedgen_app.datasets.label_statistics import agree_regression, agree_survival
from fedgen_app.datasets.memory_maps import stored
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.statistics import FEATURES, AnyFeature, SiteStatistics
from fedgen_app.datasets.table import Columns
from fedgen_app.tasks.classification import Classification
from fedgen_app.tasks.registry import AnyTask


class Schema(BaseModel):
    task: AnyTask
    features: list[Annotated[AnyFeature, Field(discriminator="kind")]]
    steps: int | None  # the time steps in a row, for a model of raw windows
    plan: Plan = Plan()
    weights: tuple[float, float] | None = None  # the mean of `data.weight`, and the highest site's
    references: References = References()  # against which other rows are compared
    # If the encoding is an earlier run's, these features describe the training rows as they are.
    latest_features: list[Annotated[AnyFeature, Field(discriminator="kind")]] = []

    @model_validator(mode="before")
    @classmethod
    def _nest_task(cls, given: dict[str, Any]) -> dict[str, Any]:
        is_stored = isinstance(given["task"], str)
        return given | {"task": given | {"name": given["task"]}} if is_stored else given

    @model_serializer(mode="wrap")
    def _flatten_task(self, serialize: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """Store the task's keys, such as `classes`, at the top level, as docs/results.md says."""
        task = (fields := serialize(self)).pop("task")
        return {"task": task.pop("name"), **task, **fields}

    @classmethod
    def agree(
        cls, sites: Sequence[SiteStatistics], plan: Plan, data: DataSettings, model: ModelSettings
    ) -> "Schema":
        task, lags = _agree_task(sites, plan, data, model), {c.name: c.lags for c in plan.columns}
        lengths = (each.longest for site in sites for each in site.features.values())
        by_column = by_columns([site.features for site in sites])
        steps = (max(lengths, default=0) or None) if model.raw_windows else None
        rows = [site.rows for site in sites]
        features, left_out = [], dict(plan.left_out)
        for name, kind in sites[0].kinds.items():
            reports = Reports(
                name,
                by_column(name),
                rows,
                data,
                steps,
                plan.robust,
                model.network_for(1),
                lags.get(name, 0),
            )
            if feature := FEATURES[kind].agree(reports):
                features.append(feature)
            else:
                left_out[name] = "rare"
        kept = [column for column in plan.columns if column.name not in left_out]
        plan = plan.model_copy(update={"columns": kept, "left_out": left_out})
        schema = cls(task=task, features=features, steps=steps, plan=plan)  # type: ignore[arg-type]
        schema.weights = _agree_weights(sites, data)
        schema._check_size()
        return schema

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def known_words(self) -> dict[str, list[str]]:
        """Map each column of numbers and words to the words that have an input."""
        mixed = (each for each in self.features if isinstance(each, Mixed))
        return {each.name: each.category.values for each in mixed if each.category}

    @property
    def feature_of(self) -> list[int]:
        """Return, for each input, the index of the feature that it came from."""
        return [index for index, each in enumerate(self.features) for _ in range(each.width)]

    @property
    def row_shape(self) -> tuple[int, ...]:
        """Return a row's shape, inputs last. Features are repeated along axes that they lack."""
        inputs = sum(feature.width for feature in self.features)
        if sizes := [each.size for each in self.features if type(each) is Pixels]:
            return sizes[0], sizes[0], inputs
        return (inputs,) if self.steps is None else (self.steps, inputs)

    def encodes_like(self, stored: "Schema") -> bool:
        """Tell whether both encode alike, to within rounding, which differs between machines."""
        if stored.latest_features:  # its encoding and its task are an earlier run's
            update = {"features": stored.latest_features, "task": self.task}
            stored = stored.model_copy(update=update)
        widths = [(each.name, each.width) for each in self.features]
        stored_widths = [(each.name, each.width) for each in stored.features]
        if not self.task.matches(stored.task) or widths != stored_widths:
            return False
        return all(
            np.allclose(ours.standardise(np.array(theirs.mean)), 0, atol=1e-6)
            and getattr(ours, "values", None) == getattr(theirs, "values", None)
            for ours, theirs in zip(self.features, stored.features, strict=True)
            if isinstance(ours, Standardised) and isinstance(theirs, Standardised)
        )

    def without_tokens(self, masked: Mapping[str, list[int]]) -> "Schema":
        """Return the encoding in which these words or activities, by feature, count as absent."""
        features = [
            each.model_copy(
                update={"masked": sorted({*getattr(each, "masked", ()), *masked[each.name]})}
            )
            if each.name in masked
            else each
            for each in self.features
        ]
        return self.model_copy(update={"features": features})

    def prepare(self, columns: Columns) -> "CompactRows":
        names, block = prepare_numbers(self.features, columns)
        if len(names) == len(self.features):
            return CompactRows(self, block[..., None], block.T)
        ready = dict(zip(names, block[..., None], strict=True))
        parts = [
            ready[each.name]
            if each.name in ready
            else stored(each.prepare(columns[each.name], self.steps), len(self.features))
            for each in self.features
        ]
        return CompactRows(self, parts)

    def _check_size(self) -> None:
        if not self.features:
            reasons = [f"'{name}' {why}" for name, why in self.plan.left_out_reasons.items()]
            raise FedGenError(
                f"No column is left to learn from. {join_limited(reasons, 5, '; ') or 'Add some'}. "
                "data.types can say how to read one."
            )
        if (inputs := self.row_shape[-1]) > limits.INPUTS:
            widest = max(self.features, key=lambda each: each.width)
            raise FedGenError(
                f"The columns come to {inputs:,} inputs, and the limit is {limits.INPUTS:,}. Add "
                f"some to data.ignore; the widest is '{widest.name}'."
            )
        if self.steps and len(self.row_shape) == 3:
            raise FedGenError(
                "No network reads both images and raw sequences. Set data.image.model."
            )
        if (self.steps or 0) > limits.STEPS:
            raise FedGenError(
                f"The longest sequence has about {self.steps:,} steps, and the limit for raw ones "
                f"is {limits.STEPS:,}. Shorten data.window.length or data.prefix, or use the mlp."
            )


@dataclass(frozen=True)
class CompactRows:
    """These rows expand when indexed, since one-hots, words and pixels are far larger as inputs."""

    schema: Schema
    parts: Any  # by feature
    inputs: Inputs | None = None  # all of them, if the parts are the columns of one array

    def __len__(self) -> int:
        return len(self.parts[0])

    @property
    def nbytes(self) -> int:
        """Return the size of the array parts. Sequences share their values with the file."""
        if self.inputs is not None:
            return self.inputs.nbytes
        return sum(getattr(part, "nbytes", 0) for part in self.parts)

    def __getitem__(self, rows: Indices | slice) -> Inputs:
        if self.inputs is not None:
            return self.inputs[rows].copy()
        pairs = zip(self.schema.features, self.parts, strict=True)
        blocks = [feature.expand(part[rows], self.schema.steps) for feature, part in pairs]
        shape = max((block.shape[:-1] for block in blocks), key=len)
        return np.concatenate([_broadcast(each, shape) for each in blocks], -1, dtype=np.float32)


def _agree_task(
    sites: Sequence[SiteStatistics], plan: Plan, data: DataSettings, model: ModelSettings
) -> AnyTask:
    labels, rows = [site.label for site in sites if site.label], sum(site.rows for site in sites)
    if plan.task == "regression":
        return agree_regression(labels, rows, data, plan, is_linear=model.name == "linear")
    if plan.task == "survival":
        return agree_survival(labels, rows, data)
    return Classification.agree([site.classes for site in sites], data, plan.label_keeps_zeros)


def _agree_weights(
    sites: Sequence[SiteStatistics], data: DataSettings
) -> tuple[float, float] | None:
    if not data.weight:
        return None
    means = [site.weight or 0 for site in sites]
    if not any(means):
        raise FedGenError(f"'{data.weight}' is 0 in every training row. Check data.weight.")
    return float(np.average(means, weights=[site.rows for site in sites])), max(means)


def _broadcast(block: Inputs, shape: tuple[int, ...]) -> Inputs:
    """Repeat a block along the axes of time or space that it lacks."""
    if not (lacking := tuple(range(1, len(shape) + 2 - block.ndim))):
        return block
    return np.broadcast_to(np.expand_dims(block, lacking), (*shape, block.shape[-1]))
