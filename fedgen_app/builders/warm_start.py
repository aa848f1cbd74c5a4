"""Move a trained model's weights to an extended encoding, in which it predicts as it did."""

from dataclasses import replace

import numpy as np
from torch import nn

from fedgen_app.common.arrays import Array
from fedgen_app.common.errors import FedGenError
from fedgen_app.models.inputs import input_weight_name
from fedgen_app.models.state import ModelState, read_state
from fedgen_app.models.wide_deep import ADDITIVE, INPUT_SCALE, WideDeep


def moved_state(
    state: ModelState, before: nn.Module, after: nn.Module, sources: Array, inputs: int
) -> ModelState:
    """Return the state for `after`, without masks.

    `sources` gives each input's place among the `inputs` of `before`, or -1 if it starts at zero.
    """
    arrays, fresh = dict(state.network_arrays), read_state(after)
    if isinstance(before, WideDeep) and isinstance(after, WideDeep):
        columns, factors = _basis_sources(before, after, sources)
        additive = arrays[ADDITIVE]
        arrays[ADDITIVE] = np.vstack([(additive[columns].T * factors).T, additive[-1:]])
        arrays[INPUT_SCALE] = np.where(
            factors, arrays[INPUT_SCALE][columns], fresh.buffers[INPUT_SCALE]
        )
        arrays[after.input_weight] = arrays[after.input_weight][:, columns] * factors
    elif not np.array_equal(sources, np.arange(inputs)):
        name = input_weight_name(before, inputs)
        weight = np.moveaxis(arrays[name], 1, -1)[..., sources] * (sources >= 0)
        arrays[name] = np.ascontiguousarray(np.moveaxis(weight, -1, 1))
    if {name: each.shape for name, each in arrays.items()} != fresh.shapes:
        raise FedGenError(
            "The earlier model's weights do not fit this run's network. Give it the same model "
            "section and, for a network of your own, the same columns and categories."
        )
    weights, buffers = (
        {n: arrays[n].astype(e[n].dtype, order="C") for n in e}
        for e in (fresh.weights, fresh.buffers)
    )
    return ModelState(weights, buffers).calibrated(state.calibration)


def revived(state: ModelState, fresh: ModelState) -> ModelState:
    """Give `wide-deep` a new network if it has none, since one of zeros could never learn."""
    is_dead = ADDITIVE in state.buffers and not any(each.any() for each in state.weights.values())
    return replace(state, weights=fresh.weights) if is_dead else state


def _basis_sources(before: WideDeep, after: WideDeep, sources: Array) -> tuple[Array, Array]:
    """Return each basis column's earlier one, and the factor on its weights, or 0 if it is new."""
    old, new = (each.basis.lines.numpy().T for each in (before, after))
    bins = {
        (source, *line): at
        for at, (source, line) in enumerate(
            zip(before.basis.sources.tolist(), old.tolist(), strict=True)
        )
    }
    columns = np.array(
        [
            bins.get((sources[source], *line), -1)
            for source, line in zip(after.basis.sources.tolist(), new.tolist(), strict=True)
        ]
    )
    columns[: len(sources)] = sources  # the inputs themselves, whose factor may have changed
    return columns, np.where(columns >= 0, old[columns, 0] / new[:, 0], 0)
