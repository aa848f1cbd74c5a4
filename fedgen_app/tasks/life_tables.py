"""Estimate from right-censored times, where each row may stand for several: a cell's."""

import numpy as np

from fedgen_app.common.arrays import Array


def kaplan_meier(
    times: Array, events: Array, weights: Array, of_censoring: bool = False
) -> tuple[Array, Array]:
    """Return the distinct times, and the share that survives each. Events precede censoring."""
    distinct, codes = np.unique_inverse(times)
    leaving, failing = np.bincount(codes, weights), np.bincount(codes, weights * events)
    at_risk = leaving[::-1].cumsum()[::-1]
    if of_censoring:
        at_risk, failing = at_risk - failing, leaving - failing
    hazards = np.divide(failing, at_risk, out=np.zeros(len(distinct)), where=at_risk > 0)
    return distinct, np.cumprod(1 - hazards.clip(0, 1))


def survival_at(curve: tuple[Array, Array], times: Array, just_before: bool = False) -> Array:
    steps = np.searchsorted(curve[0], times, side="left" if just_before else "right")
    return np.concatenate([[1], curve[1]])[steps]


def censoring_weights(times: Array, events: Array, at: Array) -> Array:
    """Return `[rows, times]` weights that undo censoring (Graf et al. 1999).

    A time that the follow-up does not reach has weights of 0.
    """
    curve = kaplan_meier(times, events, np.ones(len(times)), of_censoring=True)
    own, later = survival_at(curve, times, just_before=True), survival_at(curve, at)
    weights = np.where(times[:, None] > at, 1 / later.clip(min=1e-12), (events / own)[:, None])
    return weights * (later > 0)


def concordance(times: Array, events: Array, risks: Array, weights: Array) -> Array:
    """Return the concordant and the comparable pairs that each row is in, as `[2, rows]`.

    This is Harrell's (1982): in a pair, the earlier time is an event's, and tied risks count half.
    """
    order, ranks = 2 * np.unique_inverse(times)[1] + (events == 0), np.unique_inverse(risks)[1]
    failing = weights * events
    as_first = _later_rows(order, ranks, weights) * failing
    as_second = _later_rows(order.max() - order, ranks.max() - ranks, failing) * weights
    return as_first + as_second


def _later_rows(order: Array, ranks: Array, weights: Array) -> Array:
    """Weigh the rows after each row: those of lower rank with half of its own, and then all."""
    span = int(order.max()) + 1

    def after(groups: Array, wanted: Array) -> Array:
        """Weigh the later rows whose group is the one that each row wants."""
        keys = groups * span + order
        by_key = np.argsort(keys)
        keys, sums = keys[by_key], np.concatenate([[0], weights[by_key].cumsum()])
        first = keys.searchsorted(wanted * span + order, side="right")
        return sums[keys.searchsorted((wanted + 1) * span)] - sums[first]

    lower = after(ranks, ranks) / 2
    # The ranks below a rank are one block for each bit that is set in it.
    for bit in range(int(ranks.max()).bit_length()):
        blocks = ranks >> bit
        lower += (blocks & 1) * after(blocks, blocks - 1)
    return np.array([lower, after(0 * ranks, 0 * ranks)])
