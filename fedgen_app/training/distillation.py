"""Adapt a classifier to a site without learning the site's class shares or forgetting the rest.

The label's loss is logit-adjusted (Menon et al. 2021), so the network itself keeps the class shares
of a mixture of the site and the federation. Distillation (Hinton, Vinyals and Dean 2015) from the
global model under those shares preserves what it knows of the classes that the site lacks.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from fedgen_app.common.arrays import Array
from fedgen_app.training.batches import Rows


def mixture_shift(shift: Array, class_rows: list[int], own_share: float) -> Array:
    """Turn the logits' shift to a site's class shares into the shift to a mixture.

    The mixture has `own_share` of the site's class shares, and the rest of the federation's.
    """
    shares = np.maximum(class_rows, 1) / np.maximum(class_rows, 1).sum()
    ratios = np.exp((shift - shift.max()).clip(min=-50))
    return np.log(own_share * ratios / (ratios @ shares) + 1 - own_share)


@dataclass(frozen=True)
class DistilledLoss:
    """This stands in for the task in training. `with_teacher` gives the targets that it reads."""

    strength: float
    scale: float  # of the logits, in the model's calibration
    has_classes: ClassVar[bool] = False  # its targets are not class indices

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.loss_and_slope(outputs[:, None], targets)[0][:, 0]

    def loss_and_slope(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        labels, offsets, taught = targets[:, None].chunk(3, dim=2)
        adjusted, own = (self.scale * outputs + offsets).log_softmax(2), outputs.log_softmax(2)
        losses = -(labels * adjusted + self.strength * taught * own).sum(dim=2)
        slopes = self.scale * (adjusted.exp() - labels) + self.strength * (own.exp() - taught)
        return losses, slopes


def with_teacher(rows: Rows, teacher: Tensor, offsets: Array) -> Rows:
    """Give each row its one-hot label, the logit adjustment and the teacher's probabilities."""
    labels = rows.targets[:, None] == torch.arange(teacher.shape[1], device=teacher.device)
    parts = labels.to(teacher), teacher.new_tensor(offsets).expand_as(teacher), teacher.softmax(1)
    return replace(rows, targets=torch.cat(parts, dim=1))
