"""Derive a label from a trace's later events, for each prefix that leaves something to predict."""

from typing import NamedTuple

import numpy as np

from fedgen_app.common.arrays import Array, Indices
from fedgen_app.common.formatting import pluralize
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.rows.label_values import Labels
from fedgen_app.datasets.rows.labels import OUTCOMES

# A trace may be unfinished if the log ends sooner after its start than this share of traces last.
FINISHED_SHARE, MIN_TRACES = 0.95, 20
END_QUANTILE = 0.999  # of the events' times, so that a mistyped year does not move the log's end


class Prefixes(NamedTuple):
    starts: Indices
    lengths: Indices
    labels: Labels
    notices: list[str]


def had_time_to_finish(times: Array, starts: Indices, sizes: Indices) -> Array:
    """Flag the traces that began long enough before the log ends, and at least the earlier half.

    A log shows its last cases cut short or, if it holds only closed ones, just the quick ones.
    Choosing by the start alone removes both biases, and needs no final activity.
    """
    firsts, lasts = times[starts], times[starts + sizes - 1]
    if len(starts) < MIN_TRACES:
        return np.ones(len(starts), dtype=bool)
    is_early = firsts <= np.median(firsts)
    duration = np.quantile((lasts - firsts)[is_early], FINISHED_SHARE)
    return is_early | (firsts + duration <= np.quantile(times, END_QUANTILE, method="higher"))


def labelled_prefixes(
    values: Array, starts: Indices, sizes: Indices, data: DataSettings
) -> Prefixes:
    """`values` are the events' labels or times, trace after trace."""
    keeps_all = data.derive == "ever" and data.keep_decided
    if data.prefix:
        traces = np.flatnonzero((sizes > data.prefix) | keeps_all)
        lengths = np.minimum(sizes[traces], data.prefix)
    else:
        traces = np.repeat(np.arange(len(sizes)), sizes - 1)
        lengths = np.arange(len(traces)) - (np.cumsum(sizes - 1) - sizes)[traces]
    notices, firsts, ends = [], starts[traces], (starts + sizes)[traces]
    if short := len(sizes) - len(np.unique(traces)):
        notices.append(f"left out {pluralize(short, 'trace')} with no event after the prefix.")
    if data.derive == "next":
        return Prefixes(firsts, lengths, values[firsts + lengths], notices)
    if data.derive == "remaining-time":
        remaining = values[ends - 1] - values[firsts + lengths - 1]
        return Prefixes(firsts, lengths, remaining[:, None], notices)
    labels = np.array(OUTCOMES, dtype=object)[_happens(values, firsts, ends) * 1]
    is_open = keeps_all | ~_happens(values, firsts, firsts + lengths)
    if decided := int((~is_open).sum()):
        notices.append(
            f"left out {decided:,} of {len(is_open):,} prefixes, which hold the deciding event "
            "already (data.keep-decided)."
        )
    return Prefixes(firsts[is_open], lengths[is_open], labels[is_open], notices)


def decided_labels(values: Labels, starts: Indices, sizes: Indices) -> Labels:
    """Label the running cases in which the deciding event has happened already."""
    return np.array(["", OUTCOMES[True]], dtype=object)[
        _happens(values, starts, starts + sizes) * 1
    ]


def _happens(values: Labels, starts: Indices, ends: Indices) -> Array:
    so_far = np.concatenate([[0], np.cumsum(values == OUTCOMES[True])])
    return so_far[ends] > so_far[starts]
