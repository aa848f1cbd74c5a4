"""The default network for flat rows is an additive model with a small network beside it.

The layout is that of Wide & Deep (Cheng et al. 2016), and both parts read the piecewise-linear
encoding of Gorishniy, Rubachev and Babenko (2022). Unlike there, the additive model is fitted first
and then frozen. The network starts at an output of zero, and learns what is left.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedgen_app.common.arrays import Array
from fedgen_app.models.state import ModelState

LIMIT = 3.0  # of a squashed input
MIN_BIN_WIDTH, MIN_KNOTS = 1e-3, 3

DROPOUT = 0.2, 0.15  # of the inputs, and of the hidden units
REGRESSION_DROPOUT = 0.05, 0.05  # whose labels are often far less noisy
# Drawing every dropout mask anew would take as long as the layers do. A row's masks are instead
# cut from one long random pattern, at one of this many offsets.
OFFSETS, LAYER_SHIFT = 2**15, 9973
BIN_SCALE = 0.3  # of a bin beside its own input, as the network reads them
MIN_IMPORTANCE = 0.3  # of the mean, so that an input that acts only with others is still seen
ADDITIVE, INPUT_SCALE = "additive", "input_scale"


@dataclass(frozen=True)
class InputSpec:
    """An input is multiplied by `factor` or, without one, squashed. `quantiles` cut its bins."""

    factor: float | None = None
    quantiles: Sequence[float] = ()


def squash(values: Any) -> Any:
    """Keep the order and the middle of standardised values, and bring outliers within `LIMIT`."""
    return values * (1 + values * values / LIMIT**2) ** -0.5


class Basis(nn.Module):
    """The basis has each input, and then a ramp from 0 to 1 across each of the inputs' bins.

    Each is shifted to be 0 where its input is, so a closed mask removes the feature altogether.
    """

    def __init__(self, inputs: Sequence[InputSpec]) -> None:
        super().__init__()
        columns = [(at, each.factor or 1, 0.0, -np.inf, np.inf) for at, each in enumerate(inputs)]
        for index, each in enumerate(inputs):
            for low, high in pairwise(_knots(each)):
                slope = 1 / (high - low)
                at_zero = min(max(-low * slope, 0), 1)
                columns.append((index, slope, -low * slope - at_zero, -at_zero, 1 - at_zero))
        sources, *lines = zip(*columns, strict=True)
        bends = [LIMIT**-2 if each.factor is None else 0.0 for each in inputs]
        self.sources = nn.Buffer(torch.tensor(sources), persistent=False)
        self.lines = nn.Buffer(torch.tensor(lines, dtype=torch.float32), persistent=False)
        self.bends = nn.Buffer(torch.tensor(bends), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        values = inputs * (inputs * self.bends * inputs + 1).rsqrt_()  # `squash`, where it bends
        slope, shift, low, high = self.lines.unbind()
        if self.sources.shape == self.bends.shape:
            return values * slope
        repeated = values.flatten(0, -2).index_select(1, self.sources).view(*values.shape[:-1], -1)
        return torch.addcmul(shift, repeated, slope).clamp(low, high)


class WideDeep(nn.Module):
    """`additive` holds the frozen model as `[basis + 1, outputs]`, with its intercepts last."""

    input_weight = "layers.0.weight"

    def __init__(
        self,
        inputs: Sequence[InputSpec],
        outputs: int,
        hidden: Sequence[int] = (64, 64),
        rates: tuple[float, float] = DROPOUT,
    ) -> None:
        super().__init__()
        self.basis, self.hidden_dropout = Basis(inputs), rates[1]
        self._widths = widths = [len(self.basis.sources), *hidden]
        self.layers = nn.ModuleList(nn.Linear(*each) for each in pairwise([*widths, outputs]))
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)
        self.additive = nn.Buffer(torch.zeros(widths[0] + 1, outputs))
        self.input_scale = nn.Buffer(
            torch.where(torch.arange(widths[0]) < len(inputs), 1, BIN_SCALE)
        )
        draws = np.random.default_rng(0).random(OFFSETS + max(widths), dtype=np.float32)
        kept = [(draws >= rate) / np.float32(1 - rate) for rate in rates]
        self.patterns = nn.Buffer(torch.from_numpy(np.array(kept)), persistent=False)

    def forward(self, inputs: Tensor, offsets: Tensor | None = None) -> Tensor:
        """Return the logits. Dropout applies only if each row is given an offset."""
        basis = self.basis(inputs)
        values = basis * self.input_scale
        for depth, layer in enumerate(self.layers):
            values = values.relu() if depth else values
            values = layer(values if offsets is None else values * self.dropout(depth, offsets))
        slopes = self.additive[:-1].T.contiguous()  # a product with few columns is slow otherwise
        return values + nn.functional.linear(basis, slopes, self.additive[-1])

    def dropout(self, depth: int, offsets: Tensor) -> Tensor:
        """Return the factors on the inputs of a layer, as `[..., units]`."""
        width = self._widths[depth]
        masks = self.patterns[min(depth, 1)].unfold(0, width, 1)
        return torch.embedding(
            masks, (offsets + depth * LAYER_SHIFT) % OFFSETS if depth else offsets
        )

    def with_additive(self, state: ModelState, weights: Array, squares: Array) -> ModelState:
        """Set the additive model, and scale each of the network's inputs by its importance there.

        Like a tree, the network then spends little on the many inputs that do not matter.
        `squares` is proportional to the mean square of each column of the basis.
        """
        sources = self.basis.sources.cpu().numpy()
        importance = np.bincount(sources, squares * np.square(weights[:-1]).mean(axis=1)) ** 0.5
        scale = np.where(np.arange(len(sources)) < len(importance), 1, BIN_SCALE)
        if importance.any():
            relative = importance / importance[importance > 0].mean()
            scale *= (relative[sources] + MIN_IMPORTANCE) / (1 + MIN_IMPORTANCE)
        fitted = {ADDITIVE: weights.astype(np.float32), INPUT_SCALE: scale.astype(np.float32)}
        return replace(state, buffers=state.buffers | fitted)


def additive_only(state: ModelState) -> ModelState:
    """Return the model with the network's weights at zero, which predicts as round 0 did."""
    return replace(state, weights={name: 0 * values for name, values in state.weights.items()})


def _knots(spec: InputSpec) -> list[float]:
    """Return the edges of an input's bins. One with hardly any different values gets none."""
    knots = [-LIMIT]
    for value in map(squash, spec.quantiles) if spec.factor is None else spec.quantiles:
        if knots[-1] + MIN_BIN_WIDTH <= value <= LIMIT - MIN_BIN_WIDTH:
            knots.append(value)
    return [*knots, LIMIT] if len(knots) > MIN_KNOTS else []
