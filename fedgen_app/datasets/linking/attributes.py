"""Link rows that agree in several attributes at once, as one person's age, height and sex do."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fedgen_app.datasets.linking.graph import NO_EDGES, Edges, edges_between_equal
from fedgen_app.datasets.overlap import Hashes, hash_floats, mix_bits

ROWS_SAMPLED, KEYS_TRIED, COLUMNS_COMPARED = 400, 4, 64
MIN_PAIRS, MIN_ATTRIBUTES = 30, 3
MIN_PEOPLE = 25  # more than the hours of a day, from which columns are often derived
# The highest probability that two rows agree: in a key, in a rich attribute, and in any.
KEY, RICH, VARIED = 0.08, 0.1, 0.7
AGREEING = 0.35  # of the pairs with one key, the rest being other people's by chance


def shared_attributes(words: Sequence[Hashes], columns: Iterable[NDArray[np.float64]]) -> Edges:
    """Join the rows that agree in a set of columns far more often than chance allows.

    Pairs of rows are found by a key, which is a word or a whole number. One attribute must be a
    number that is unrelated to it, since a code also fixes its description and its chapter.
    """
    words, numbers = words[:COLUMNS_COMPARED], [*islice(columns, COLUMNS_COMPARED)]
    is_whole = [e[0].is_integer() and all(map(float.is_integer, e[:3].tolist())) for e in numbers]
    is_coarse = [True] * len(words) + is_whole
    if len(is_coarse) <= MIN_ATTRIBUTES or not (numbers and any(is_coarse)):
        return NO_EDGES
    rows = len(numbers[0])
    sampled = np.random.default_rng(0).permutation(rows)[: max(ROWS_SAMPLED, int(8 * rows**0.5))]
    hashed = hash_floats(np.array([each[sampled] for each in numbers]))
    sample = np.vstack([*(each[sampled] for each in words), hashed])
    ordered = np.sort(sample, axis=1)
    pairs = (ordered[:, 1:] == ordered[:, :-1]).sum(axis=1)
    p_equal = (sample[:, 1:] == sample[:, :-1]).mean(axis=1)
    keys = np.flatnonzero((pairs >= MIN_PAIRS) & (p_equal < KEY) & is_coarse).tolist()
    is_number = np.arange(len(sample)) >= len(words)
    for key in sorted(keys, key=pairs.__getitem__)[:KEYS_TRIED]:
        one, other = edges_between_equal(sample[key])[:, : 4 * MIN_PAIRS]
        agree = sample[:, one] == sample[:, other]
        excess = (agree.mean(axis=1) - p_equal) / np.maximum(1 - p_equal, 1e-9)
        found = np.flatnonzero((p_equal < VARIED) & (excess > AGREEING))
        if len(found) <= MIN_ATTRIBUTES or agree[found].all(axis=0).mean() < AGREEING:
            continue
        rich = [at for at in found if at != key and is_number[at] and p_equal[at] < RICH]
        if any(not (is_number[key] and _are_related(sample[key], sample[each])) for each in rich):
            joined = np.zeros(rows, dtype=np.uint64)
            for each in found.tolist():
                column = hash_floats(numbers[each - len(words)]) if is_number[each] else words[each]
                joined = mix_bits(joined + column)
            if len(np.unique(joined)) >= MIN_PEOPLE:
                return edges_between_equal(joined)
    return NO_EDGES


def _are_related(one: Hashes, other: Hashes) -> bool:
    """Tell whether two columns of numbers rise or fall together, by their rank correlation."""
    ranks = [np.unique(each.view(float), return_inverse=True)[1] for each in (one, other)]
    return bool(abs(np.corrcoef(ranks).flat[1]) > 0.5)
