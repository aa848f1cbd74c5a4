"""Tasks without classes share these parts. Their counts are sums, and a table of cells."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import BaseModel

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.errors import FedGenError

if TYPE_CHECKING:
    from torch import Tensor

MAX_LOG = 8  # beyond which a loss grows linearly, so that one bad step cannot overflow


class NumericTask(BaseModel, ABC):
    training_rows: int

    has_classes: ClassVar[bool] = False
    export_name: ClassVar[str] = "predictions"

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @property
    @abstractmethod
    def columns(self) -> list[str]: ...

    @abstractmethod
    def activation(self, outputs: "Tensor", latest: "Tensor | None" = None) -> "Tensor": ...

    @abstractmethod
    def _losses(self, outputs: "Tensor", targets: "Tensor") -> tuple["Tensor", "Tensor"]:
        """Return the losses and their derivatives. Targets broadcast against the outputs."""

    @abstractmethod
    def _count_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each of the counts, and of one row of `cells`."""

    @property
    def classes(self) -> list[str]:
        return []

    @property
    def is_affine(self) -> bool:
        return False

    def matches(self, stored: object) -> bool:
        """Tell whether a stored run agreed this task, to within rounding."""
        if not isinstance(stored, type(self)):
            return False
        ours, theirs = (_numbers(each) for each in (self, stored))
        return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-6, atol=1e-12)

    def starting_values(self, latest: Array | None, rows: int) -> Array | None:
        return None

    def is_known(self, targets: Array) -> Array:
        return np.ones(len(targets), dtype=bool)

    def loss(
        self,
        outputs: "Tensor",
        targets: "Tensor",
        class_weights: "Tensor | None" = None,
        reduction: str = "none",
    ) -> "Tensor":
        losses = self._losses(outputs[:, : self.outputs], targets.to(outputs))[0]
        return losses.sum() if reduction == "sum" else losses

    def loss_and_slope(self, outputs: "Tensor", targets: "Tensor") -> tuple["Tensor", "Tensor"]:
        return self._losses(outputs, targets.to(outputs)[:, None])

    def constant_outputs(self, class_weights: Sequence[float] | None) -> Array:
        return np.zeros(self.outputs)

    def explained_classes(self, outputs: Array, threshold: float | None) -> Array:
        return np.zeros(len(outputs), dtype=np.int64)

    def predict(
        self,
        outputs: Array,
        threshold: float | None,
        typed: bool = False,
        latest: Array | None = None,
    ) -> Arrays:
        values = self.activation(as_tensor(outputs), None if latest is None else as_tensor(latest))
        return dict(zip(self.columns, values.numpy().T, strict=True))

    def total(self, counts: Iterable[Arrays]) -> Arrays:
        sites = list(counts)
        sums = {
            key: np.sum([each[key] for each in sites], axis=0) for key in {*sites[0]} - {"cells"}
        }
        return sums | {"cells": np.concatenate([each["cells"] for each in sites])}

    def to_dense(self, counts: Arrays) -> Arrays:
        return {key: counts[key] for key in self._count_shapes() if key != "cells"}

    def from_dense(self, sums: Arrays) -> Arrays:
        return sums | {"cells": np.zeros((0, *self._count_shapes()["cells"]))}

    def count_rows(self, counts: Arrays) -> int | None:
        shapes = {key: each.shape[key == "cells" :] for key, each in counts.items()}
        if shapes != self._count_shapes():
            return None
        if not all(each.dtype.kind in "if" and np.isfinite(each).all() for each in counts.values()):
            return None
        rows, sizes = counts["sizes"][0], counts["cells"][:, 0]
        is_negative = any((counts[key] < 0).any() for key in counts.keys() - {"cells", "mean"})
        return None if is_negative or (sizes < 1).any() or sizes.sum() > rows else int(rows)

    def class_weights(self, setting: str | Mapping[str, float] | None) -> list[float] | None:
        if setting:
            raise FedGenError("training.class-weights is for classes. Use data.weight instead.")
        return None

    def check_threshold(self) -> None:
        raise FedGenError("threshold is for two classes. Remove it.")

    def tune_threshold(self, counts: Arrays, rule: str | Mapping[Any, float]) -> float | None:
        return None


def bounded_exp(logs: "Tensor") -> tuple["Tensor", "Tensor"]:
    """Return the exponential, continued as a line beyond `MAX_LOG`, and its derivative."""
    slope = logs.clamp(max=MAX_LOG).exp()
    return slope * (1 + (logs - MAX_LOG).clamp(min=0)), slope


def as_tensor(values: Array) -> "Tensor":
    import torch

    return torch.from_numpy(np.array(values, dtype=np.float64))


def _numbers(task: NumericTask) -> Array:
    return np.hstack(list(task.model_dump(exclude={"name"}, exclude_none=True).values()))
