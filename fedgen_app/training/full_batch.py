"""Compute a model's loss and gradient over all of a client's rows, when a strategy asks."""

import torch
from torch import Tensor

from fedgen_app.common.arrays import Arrays
from fedgen_app.models.state import to_arrays
from fedgen_app.training.batches import Rows
from fedgen_app.training.scoring import Scorer, chunk_size
from fedgen_app.training.trainer import TrainConfig


def loss_and_gradient(
    scorer: Scorer, rows: Rows, config: TrainConfig, weights: dict[str, Tensor]
) -> tuple[float, Arrays]:
    """Return the mean loss, and its gradient by `weights`, which are of the scorer's network."""
    sample = rows.inputs[:1]
    class_weights = sample.new_tensor(config.class_weights) if config.class_weights else None
    total, size = sample.new_zeros(()), chunk_size(sample)
    gradient = {name: torch.zeros_like(each) for name, each in weights.items()}
    # cuDNN differentiates a recurrent layer only in training mode.
    with torch.set_grad_enabled(bool(weights)), torch.backends.cudnn.flags(enabled=False):
        for start in range(0, len(rows), size):
            logits = scorer.network(scorer.gated(rows.inputs[start : start + size].clone()))
            targets = rows.targets[start : start + size]
            if rows.own_weights is None:
                loss = config.task.loss(logits, targets, class_weights, reduction="sum") / len(rows)
            else:
                losses = config.task.loss(logits, targets, class_weights)
                loss = losses @ rows.own_weights[start : start + size] / len(rows)
            total += loss.detach()
            if weights:
                parts = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
                for name, part in zip(weights, parts, strict=True):
                    gradient[name] += part
    return float(total.cpu()), to_arrays(gradient)
