"""Rows that agree in several attributes at once, as one person's age, height and sex do."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedgen_app.datasets.linking.graph import NO_EDGES, Edges, edges_between_equal
from fedgen_app.datasets.overlap import Hashes, hash_cells, mix

ROWS_SAMPLED, KEYS_TRIED, COLUMNS_COMPARED = 400, 4, 64
FEWEST_PAIRS, FEWEST_ATTRIBUTES = 30, 3
FEWEST_PEOPLE = 25  # more than the hours of a day, from which columns are often derived
# Chances that two rows agree: at most these for a key, for a rich attribute, and for any.
KEY, RICH, VARIED = 0.08, 0.1, 0.7
AGREEING = 0.35  # of the pairs with one key, the rest being other people's by chance


def shared_attributes(words: Sequence[Hashes], numbers: Sequence[NDArray[np.float64]]) -> Edges:
    """Join the rows that agree in a set of columns far more often than chance allows.

    Pairs of rows are found by a key, which is a word or a whole number. One attribute must be a
    number that is unrelated to it, since a code also fixes its description and its chapter.
    """
    words, numbers = words[:COLUMNS_COMPARED], numbers[:COLUMNS_COMPARED]
    is_coarse = [True] * len(words) + [
        all(map(float.is_integer, each[:3].tolist())) for each in numbers
    ]
    if len(is_coarse) <= FEWEST_ATTRIBUTES or not (numbers and any(is_coarse)):
        return NO_EDGES
    rows = len(numbers[0])
    picks = np.random.default_rng(0).permutation(rows)[: max(ROWS_SAMPLED, int(8 * rows**0.5))]
    sample = np.vstack(
        [*(each[picks] for each in words), hash_cells(np.array([each[picks] for each in numbers]))]
    )
    ordered = np.sort(sample, axis=1)
    pairs = (ordered[:, 1:] == ordered[:, :-1]).sum(axis=1)
    chance = (sample[:, 1:] == sample[:, :-1]).mean(axis=1)
    keys = np.flatnonzero((pairs >= FEWEST_PAIRS) & (chance < KEY) & is_coarse).tolist()
    is_number = np.arange(len(sample)) >= len(words)
    for key in sorted(keys, key=pairs.__getitem__)[:KEYS_TRIED]:
        one, other = edges_between_equal(sample[key])[:, : 4 * FEWEST_PAIRS]
        agree = sample[:, one] == sample[:, other]
        excess = (agree.mean(axis=1) - chance) / np.maximum(1 - chance, 1e-9)
        found = np.flatnonzero((chance < VARIED) & (excess > AGREEING))
        if len(found) <= FEWEST_ATTRIBUTES or agree[found].all(axis=0).mean() < AGREEING:
            continue
        rich = [each for each in found if each != key and is_number[each] and chance[each] < RICH]
        if any(not (is_number[key] and _are_related(sample[key], sample[each])) for each in rich):
            joined = np.zeros(rows, dtype=np.uint64)
            for each in found.tolist():
                column = hash_cells(numbers[each - len(words)]) if is_number[each] else words[each]
                joined = mix(joined + column)
            if len(np.unique(joined)) >= FEWEST_PEOPLE:
                return edges_between_equal(joined)
    return NO_EDGES


def _are_related(one: Hashes, other: Hashes) -> bool:
    """Tell whether two columns of numbers rise or fall together, by their rank correlation."""
    ranks = [np.unique(each.view(float), return_inverse=True)[1] for each in (one, other)]
    return bool(abs(np.corrcoef(ranks).flat[1]) > 0.5)
