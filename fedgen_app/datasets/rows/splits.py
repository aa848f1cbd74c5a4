"""Split a training site's examples into training, validation and test.

Labels play no part, except that a series whose classes follow one another is cut class by class.
"""

from functools import lru_cache

import numpy as np

from fedgen_app.common.arrays import Indices, Numbers
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.linking.links import Links
from fedgen_app.datasets.overlap import mix_bits, number_repeats
from fedgen_app.datasets.rows.examples import Examples
from fedgen_app.datasets.rows.timeline import Timeline

# With this many groups each is assigned by its name's hash, and so alike at every site.
MIN_GROUPS_FOR_HASHING = 30
MIN_WHOLE_RECORDINGS = 5
LEFT_OUT = -1  # in place of a split's index


def split_examples(timeline: Timeline, examples: Examples, links: Links, seed: int) -> Indices:
    """Return the index of each row's or trace's split."""
    data, rows, units = timeline.data, examples.first_rows, links.units
    if data.group:
        return _by_group(timeline, seed)[rows][units]
    if data.time:
        # A person's rows go with the first of them, unless that leaves too few to test on.
        splits = _by_rank(_earliest(timeline.times[rows], units), data)
        if not links.shared.any() or _is_balanced(splits, data):
            return without_overlap(splits, links)
    elif links.order is not None:
        ranks = _earliest(links.order.argsort().astype(np.float64), units)
        return without_overlap(_in_order(ranks, examples, data)[units], links)
    if links.people is not None and 2 * links.shared.sum() > len(rows):
        return _by_person(links, data, seed)
    if not links.shared.any():  # the shuffled numbers are their own ranks
        return _by_position(_shuffled(len(rows), seed), data)
    return _by_rank(_shuffled(len(rows), seed)[units], data)


def split_by_hash(timeline: Timeline, examples: Examples, seed: int) -> Indices:
    """Split so that adding or removing a row, or a person, moves no other to another split."""
    data, records = timeline.data, timeline.records
    if data.group:
        groups, codes = timeline.groups
        return _by_quantile(_group_draws(groups, seed), data)[codes[examples.first_rows]]
    names = {key: name for file in records.files for key, name in file.sheet.names.items()}
    hashes = np.zeros(len(examples), np.uint64)
    for key in sorted(names):
        if all(file.column(names[key]).has_single_values for file in records.files):
            cells = records.read(names[key], "exact", examples.first_rows)
            # An empty cell adds nothing, since one row may bring a column that the others lack.
            hashes += mix_bits(cells + np.uint64(derive_seed(0, key))) * (cells != 0)
    # Equal rows are numbered, which still leaves the set of all the others as it is.
    salted = mix_bits(hashes + np.uint64(derive_seed(seed, "split"))) + number_repeats(hashes)
    return _by_quantile(mix_bits(mix_bits(salted)) / 2.0**64, data)


def split_readings(timeline: Timeline, examples: Examples, links: Links, seed: int) -> Indices:
    """Return each reading's split, before windows are cut. `examples` are the unsplit windows."""
    if timeline.data.group:
        return _by_group(timeline, seed)
    if links.people is None:
        return _split_recordings(timeline, seed)
    recordings = timeline.sequence_ids
    by_recording = np.zeros(recordings.max() + 1, dtype=np.int64)
    by_recording[recordings[examples.first_rows]] = _by_person(links, timeline.data, seed)
    return by_recording[recordings]


def _by_rank(keys: Numbers | Indices, data: DataSettings) -> Indices:
    """Split by rank, with the lowest keys in training. Equal keys, as of one day, stay together."""
    order = np.argsort(keys)
    ranks, ordered = np.empty_like(order), keys[order]
    ranks[order] = ordered.searchsorted(ordered)
    return _by_position(ranks, data)


def _by_position(ranks: Indices, data: DataSettings) -> Indices:
    return _by_quantile((ranks + 0.5) / len(ranks), data) * (ranks > 0)


def _by_quantile(positions: Numbers, data: DataSettings) -> Indices:
    edges = [1 - data.test_share - data.validation_share, 1 - data.test_share]
    return np.searchsorted(edges, positions, side="right")


def _by_group(timeline: Timeline, seed: int) -> Indices:
    groups, codes = timeline.groups
    return _by_draw(_group_draws(groups, seed), timeline.data)[codes]


def _group_draws(groups: list[str], seed: int) -> Numbers:
    return np.array([derive_seed(seed, "group", group) / 2**63 for group in groups])


def _by_person(links: Links, data: DataSettings, seed: int) -> Indices:
    assert links.people is not None
    firsts, codes = np.unique(links.units, return_inverse=True)
    names = np.where(links.people[firsts] != 0, links.people[firsts], firsts.astype(np.uint64))
    draws = mix_bits(mix_bits(names + np.uint64(derive_seed(seed, "group")))) / 2.0**64
    return _by_draw(draws, data)[codes]


def _by_draw(draws: Numbers, data: DataSettings) -> Indices:
    return (_by_quantile if len(draws) >= MIN_GROUPS_FOR_HASHING else _by_rank)(draws, data)


def _in_order(ranks: Numbers, examples: Examples, data: DataSettings) -> Indices:
    """Test on the end of a series, or of each class if one would hardly train or test."""
    splits, classes = _by_rank(ranks, data), examples.classes
    if examples.labels.ndim > 1 or all(
        _is_balanced(splits[classes == each], data) for each in range(classes.max() + 1)
    ):
        return splits
    for each in range(classes.max() + 1):
        splits[classes == each] = _by_rank(ranks[classes == each], data)
    return splits


def _is_balanced(splits: Indices, data: DataSettings) -> bool:
    training, _, test = np.bincount(splits, minlength=3) / len(splits)
    train_share = 1 - data.test_share - data.validation_share
    return bool(2 * training >= train_share and 4 * test >= data.test_share)


def _earliest(keys: Numbers, units: Indices) -> Numbers:
    earliest = keys.copy()
    np.minimum.at(earliest, units, keys)
    return earliest[units]


def without_overlap(splits: Indices, links: Links) -> Indices:
    """Leave out each window that shares readings with one in an earlier split."""
    one, other = links.overlaps
    later = np.where(splits[one] > splits[other], one, other)[splits[one] != splits[other]]
    splits[later] = LEFT_OUT
    return splits


def _split_recordings(timeline: Timeline, seed: int) -> Indices:
    """Split each recording by time or, if they are too short for that, assign each whole."""
    data, recordings, order = timeline.data, timeline.sequence_ids, timeline.order
    sizes = np.bincount(recordings)
    smallest_share = min(filter(None, [data.validation_share, data.test_share]), default=1)
    span = data.window.span * timeline.downsampling
    if np.median(sizes) * smallest_share < span and len(sizes) >= MIN_WHOLE_RECORDINGS:
        return _by_rank(_shuffled(len(sizes), seed), data)[recordings]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[recordings[order]]
    return _by_quantile((ranks + 0.5) / sizes[recordings], data)


def _shuffled(count: int, seed: int) -> Indices:
    return np.random.default_rng(_seed_sequence(seed)).permutation(count)


@lru_cache(maxsize=1)
def _seed_sequence(seed: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(derive_seed(seed, "split"))
