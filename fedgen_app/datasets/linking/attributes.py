"""Rows that agree in several attributes at once, as one person's age, height and sex do."""

from collections.abc import Sequence

import numpy as np

from fedgen_app.datasets.linking.graph import NO_EDGES, Edges, edges_between_equal
from fedgen_app.datasets.overlap import Hashes, mix

ROWS_SAMPLED, KEYS_TRIED, COLUMNS_COMPARED = 600, 4, 64
FEWEST_PAIRS, FEWEST_ATTRIBUTES = 30, 3
FEWEST_PEOPLE = 25  # more than the hours of a day, from which columns are often derived
# Chances that two rows agree: at most these for a key, for a rich attribute, and for any.
KEY, RICH, VARIED = 0.08, 0.1, 0.7
AGREEING = 0.35  # of the pairs with one key, the rest being other people's by chance


def shared_attributes(columns: Sequence[tuple[Hashes, bool]]) -> Edges:
    """Join the rows that agree in a set of columns far more often than chance allows.

    Each column comes with whether it holds numbers. One attribute must be a number that is no
    function of the key, since a code also fixes its description and its chapter.
    """
    columns = columns[:COLUMNS_COMPARED]
    if len(columns) <= FEWEST_ATTRIBUTES:
        return NO_EDGES
    rows = len(columns[0][0])
    picks = np.random.default_rng(0).permutation(rows)[: max(ROWS_SAMPLED, int(8 * rows**0.5))]
    sample = np.array([hashes[picks] for hashes, _ in columns])
    ordered = np.sort(sample, axis=1)
    pairs = (ordered[:, 1:] == ordered[:, :-1]).sum(axis=1)
    chance = (sample[:, 1:] == sample[:, :-1]).mean(axis=1)
    keys = np.flatnonzero((pairs >= FEWEST_PAIRS) & (chance < KEY)).tolist()
    is_number = np.array([each for _, each in columns])
    # Whole numbers and words first: a measurement with decimals repeats by chance.
    for key in sorted(keys, key=lambda key: (not _is_coarse(columns[key]), pairs[key]))[
        :KEYS_TRIED
    ]:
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
                joined = mix(joined + columns[each][0])
            if len(np.unique(joined)) >= FEWEST_PEOPLE:
                return edges_between_equal(joined)
    return NO_EDGES


def _is_coarse(column: tuple[Hashes, bool]) -> bool:
    hashes, is_number = column
    return not is_number or all(each.is_integer() for each in hashes[:5].view(float).tolist())


def _are_related(one: Hashes, other: Hashes) -> bool:
    """Tell whether two columns of numbers rise or fall together, by their rank correlation."""
    ranks = [np.unique(each.view(float), return_inverse=True)[1] for each in (one, other)]
    return bool(abs(np.corrcoef(ranks).flat[1]) > 0.5)
