"""Dealing a training site's examples into training, validation and test. Labels play no part."""

import numpy as np
from numpy.typing import NDArray

from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.examples import Examples, Timeline
from fedgen_app.datasets.table import SPLITS, Indices, Split
from fedgen_app.seeds import derive_seed

# With this many groups each is placed by its name alone, and so lands alike at every site.
GROUPS_FOR_PLACING_ALONE = 30
FEWEST_WHOLE_RECORDINGS = 5


def split_examples(timeline: Timeline, seed: int) -> dict[Split, Examples]:
    data = timeline.data
    if data.window.length:
        parts = _by_group(timeline, seed) if data.group else _split_recordings(timeline, seed)
        examples = timeline.examples(labelled=True, parts=parts)
        places = parts[examples.first_rows]
    else:
        examples = timeline.examples(labelled=True)
        if data.group:
            places = _by_group(timeline, seed)[examples.first_rows]
        elif data.time:
            places = _by_rank(timeline.times[examples.first_rows], data)
        else:
            places = _by_rank(_shuffled(len(examples), seed), data)
    return {split: examples[places == place] for place, split in enumerate(SPLITS)}


def _by_rank(keys: NDArray[np.float64] | Indices, data: DataSettings) -> Indices:
    """The lowest keys train. Equal keys, such as rows of one day, stay together."""
    ranks = np.searchsorted(np.sort(keys), keys)
    return _placed((ranks + 0.5) / len(keys), data) * (ranks > 0)


def _placed(positions: NDArray[np.float64], data: DataSettings) -> Indices:
    edges = [1 - data.test_share - data.validation_share, 1 - data.test_share]
    return np.searchsorted(edges, positions, side="right")


def _by_group(timeline: Timeline, seed: int) -> Indices:
    groups, codes = timeline.groups
    draws = np.array([derive_seed(seed, "group", group) / 2**63 for group in groups])
    place = _placed if len(groups) >= GROUPS_FOR_PLACING_ALONE else _by_rank
    return place(draws, timeline.data)[codes]


def _split_recordings(timeline: Timeline, seed: int) -> Indices:
    """Each recording by time, unless they are too short for that: then each goes whole."""
    data, owners, order = timeline.data, timeline.owners, timeline.order
    sizes = np.bincount(owners)
    smallest_share = min(filter(None, [data.validation_share, data.test_share]), default=1)
    span = (data.window.length or 1) + data.window.horizon
    if np.median(sizes) * smallest_share < span and len(sizes) >= FEWEST_WHOLE_RECORDINGS:
        return _by_rank(_shuffled(len(sizes), seed), data)[owners]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[owners[order]]
    return _placed((ranks + 0.5) / sizes[owners], data)


def _shuffled(count: int, seed: int) -> Indices:
    return np.random.default_rng(derive_seed(seed, "split")).permutation(count)
