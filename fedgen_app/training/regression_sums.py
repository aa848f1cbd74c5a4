"""Compute the sums over a site's rows from which a regression is fitted to all sites' rows.

Weights are `[inputs + 1, outputs]`, with the intercepts last. Sums have the weights' precision.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.tasks.base import Task
from fedgen_app.training.batches import Rows

NUMBERS_AT_ONCE = 2**20

Chunks = Iterator[tuple[Tensor, Tensor, Tensor]]  # the columns, targets and weights of some rows


@dataclass(frozen=True)
class RegressionSums:
    task: Task
    design: Callable[[Tensor], Tensor]  # from inputs to the regression's columns
    class_weights: Sequence[float] | None
    has_offset: bool = False  # whether the design ends in outputs that the regression's add to

    def at(
        self, request: Arrays, train: Rows, validation: Rows | None, hidden: Array | None = None
    ) -> Arrays:
        """Return each candidate's summed losses and gradient, and any curvature that is asked for.

        `curvature_at` names the candidate, and `gram` asks for more than the diagonal.
        `hidden` flags the training rows whose inputs must not show in the derivatives. `loss` is
        the one that those belong to, and `training` the loss of the rows as they are.
        """
        if self.has_offset:
            return self._at_offset(request, train, validation, hidden)
        weights = torch.from_numpy(request["weights"])
        count, width, outputs = weights.shape
        side_by_side = weights.transpose(0, 1).reshape(width, -1)
        sums = {"loss": torch.zeros(count, dtype=torch.float64)}
        sums["gradient"] = torch.zeros_like(side_by_side)
        hidden = hidden if hidden is not None and hidden.any() else None
        for columns, targets, given in self._training_chunks(train, side_by_side, hidden):
            logits = (columns @ side_by_side).view(-1, count, outputs)
            losses, errors = self._losses(logits, targets, given)
            sums["loss"] += losses.sum(dim=0, dtype=torch.float64)
            sums["gradient"].addmm_(columns.T, errors.flatten(1))
            if "curvature_at" in request:
                curvature = self.task.curvature(logits[:, request["curvature_at"].item()], targets)
                scaled = columns * (curvature * given).sqrt()[:, None]
                sums["diagonal"] = sums.get("diagonal", 0) + scaled.square().sum(dim=0)
                if "gram" in request:
                    sums["gram"] = sums.get("gram", 0) + scaled.T @ scaled
        sums["training"] = sums["loss"] if hidden is None else self._loss(train, side_by_side)
        sums["validation"] = self._loss(validation, side_by_side)
        sums["gradient"] = sums["gradient"].view(width, count, outputs).transpose(0, 1).contiguous()
        sums["gradient"][:, :-1, self.task.sloped_outputs :] = 0
        return {name: each.numpy() for name, each in sums.items()}

    def information(self, weights: Array, rows: Rows) -> Arrays:
        """Return the Hessian, and the scatter of the clusters' gradients that a sandwich needs."""
        fitted, size = torch.from_numpy(weights), weights.size
        clusters = np.arange(len(rows)) if rows.clusters is None else rows.clusters
        order = np.argsort(clusters, kind="stable")
        codes, done = torch.from_numpy(np.unique_inverse(clusters[order])[1]), 0
        hessian, scatter = fitted.new_zeros(2, size, size)
        blocks, unfinished = hessian.view(*weights.shape, *weights.shape), fitted.new_zeros(size)
        for columns, targets, given in self._chunks(rows, fitted, order):
            logits = columns @ fitted
            by_output = self.task.hessian(logits, targets) * given[:, None, None]
            for one, other in np.ndindex(by_output.shape[1:]):
                blocks[:, one, :, other] += columns.T @ (columns * by_output[:, one, other, None])
            gradients = (
                columns[:, :, None] * self._losses(logits[:, None], targets, given)[1]
            ).flatten(1)
            # The last cluster of a chunk may go on in the next.
            own = codes[done : done + len(columns)] - codes[max(done - 1, 0)]
            by_cluster = fitted.new_zeros(int(own[-1]) + 1, size).index_add_(0, own, gradients)
            by_cluster[0] += unfinished
            scatter += by_cluster[:-1].T @ by_cluster[:-1]
            unfinished, done = by_cluster[-1], done + len(columns)
        sums = {"hessian": hessian.numpy(), "scatter": scatter.addr(unfinished, unfinished).numpy()}
        return sums | {"sizes": np.array([len(rows), int(codes[-1]) + 1], dtype=np.float64)}

    def _at_offset(self, request: Arrays, *rows: Any) -> Arrays:
        """Give the offset's columns a fixed weight of 1, and leave them out of the sums."""
        (count, width, outputs), given = request["weights"].shape, request["weights"]
        fixed = np.broadcast_to(np.eye(outputs, dtype=given.dtype), (count, outputs, outputs))
        weights = np.concatenate([given[:, :-1], fixed, given[:, -1:]], axis=1)
        sums = replace(self, has_offset=False).at(request | {"weights": weights}, *rows)
        free = np.append(np.arange(width - 1), -1)
        indices: Any = {
            "gradient": (slice(None), free),
            "diagonal": free,
            "gram": np.ix_(free, free),
        }
        return {name: each[indices.get(name, ...)] for name, each in sums.items()}

    def _loss(self, rows: Rows | None, side_by_side: Tensor) -> Tensor:
        total = torch.zeros(side_by_side.shape[1] // self.task.outputs, dtype=torch.float64)
        for columns, targets, given in self._chunks(rows, side_by_side) if rows else ():
            logits = (columns @ side_by_side).view(len(columns), len(total), -1)
            total += self._losses(logits, targets, given)[0].sum(dim=0, dtype=torch.float64)
        return total

    def _losses(self, logits: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weighted losses of `[rows, candidates, outputs]`, and their derivatives."""
        losses, errors = self.task.loss_and_slope(logits, targets)
        return losses * weights[:, None], errors * weights[:, None, None]

    def _targets(self, rows: Rows, chosen: Array | slice, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return the chosen rows' targets and weights."""
        targets = rows.targets[chosen].cpu()
        weights = torch.from_numpy(self.task.is_known(targets.numpy())).to(like)
        if self.class_weights:
            weights *= like.new_tensor(self.class_weights)[targets]
        return targets, weights if rows.weights is None else weights * rows.weights[chosen].cpu()

    def _training_chunks(self, rows: Rows, weights: Tensor, hidden: Array | None) -> Chunks:
        """Give the hidden rows the mean columns of the others, so that only their labels count."""
        if hidden is None:
            yield from self._chunks(rows, weights)
            return
        shown, mean = np.flatnonzero(~hidden), weights.new_zeros(len(weights))
        for chunk in self._chunks(rows, weights, shown):
            mean += chunk[0].sum(dim=0) / len(shown)
            yield chunk
        mean[-1] = 1
        yield mean.expand(int(hidden.sum()), -1), *self._targets(rows, np.flatnonzero(hidden), mean)

    def _chunks(self, rows: Rows, weights: Tensor, order: Array | None = None) -> Chunks:
        """Yield chunks on the CPU, since not every device has double precision."""
        size = max(1, NUMBERS_AT_ONCE // max(weights.shape))
        for start in range(0, len(rows if order is None else order), size):
            chunk = slice(start, start + size) if order is None else order[start : start + size]
            design = self.design(rows.inputs[chunk]).cpu()
            columns = weights.new_ones(len(design), len(weights))
            columns[:, :-1] = design
            yield columns, *self._targets(rows, chunk, columns)
