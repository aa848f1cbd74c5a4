"""Assign reviewers by LGFL's Algorithm 2, within what each node has agreed to."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.queries.personal import Enrollment

Reviewers = dict[str, list[str]]  # each author's reviewers
Enrollments = Mapping[str, Enrollment]  # by client

NUMBERS_AT_ONCE = 2**22  # of all the clients' updates together: 32 MB


def similarities(start: Arrays, trained: Sequence[Arrays]) -> Array:
    """Return the cosine similarity of each two clients' updates, averaged over the layers.

    It needs memory for a few `[clients, clients]` arrays, however large the model is.
    """
    layers: dict[str, list[str]] = {}
    for name in start:
        layers.setdefault(name.rpartition(".")[0] or name, []).append(name)
    total = np.zeros((len(trained), len(trained)))
    for names in layers.values():
        products = np.zeros_like(total)
        for name in names:
            for updates in _updates(start[name], [each[name] for each in trained]):
                products += updates @ updates.T
        norms = np.sqrt(products.diagonal())
        norms[norms == 0] = 1
        products /= np.outer(norms, norms)
        total += products
    return total / len(layers)


def _updates(start: Array, trained: list[Array]) -> Iterator[NDArray[np.float64]]:
    """Yield the updates as `[clients, parameters]`, a chunk of parameters at a time."""
    width = max(1, NUMBERS_AT_ONCE // len(trained))
    for first in range(0, start.size, width):
        part = slice(first, first + width)
        updates = np.array([each.reshape(-1)[part] for each in trained], dtype=np.float64)
        updates -= start.reshape(-1)[part]
        yield updates


def assign_reviewers(
    rankings: Mapping[str, Sequence[str]], enrollments: Enrollments, size: int, max_load: float
) -> Reviewers:
    """Let authors take turns to choose the first in their ranking that is willing and not busy.

    Busy is `max_load` times an even share of the work. When all are, the least busy helps out.
    What a node declines or caps is never overridden, so an author may end up with too few.
    """
    willing = {name for name, each in enrollments.items() if not each.declines}
    wanted = sum(min(size, len(willing) - (author in willing)) for author in rankings)
    busy = math.ceil(max_load * wanted / max(len(willing), 1))
    reviewers: Reviewers = {author: [] for author in rankings}
    load: Counter[str] = Counter()
    node_load: Counter[int] = Counter()

    def has_capacity(name: str) -> bool:
        return name in willing and node_load[enrollments[name].node] != enrollments[name].capacity

    for turn in range(min(size, len(willing))):
        for author, ranking in rankings.items():
            if len(reviewers[author]) < turn:  # it got none last turn, and none has been freed
                continue
            taken, spare = {author, *reviewers[author]}, list(filter(has_capacity, ranking))
            if free := [name for name in spare if name not in taken]:
                added = min(free, key=lambda name: max(load[name] + 1 - busy, 0))
                reviewers[author].append(added)
            elif not (added := _swap(reviewers, author, spare)):
                continue
            load[added] += 1
            node_load[enrollments[added].node] += 1
    return reviewers


def remaining_capacity(enrollments: Enrollments, reviewers: Reviewers) -> dict[str, Enrollment]:
    """Return the enrollments, less the reviews that their nodes give already."""
    load = Counter(enrollments[name].node for assigned in reviewers.values() for name in assigned)
    return dict(enrollments) | {
        name: each.model_copy(update={"capacity": max(each.capacity - load[each.node], 0)})
        for name, each in enrollments.items()
        if each.capacity
    }


def _swap(reviewers: Reviewers, author: str, spare: list[str]) -> str:
    """Move another author's reviewer to `author`, and return its substitute, if any.

    Only `author` and its own reviewers have capacity, so one of them replaces the one that moves.
    """
    for substitute, (other, assigned) in product(spare, reviewers.items()):
        movable = [name for name in assigned if name not in (author, *reviewers[author])]
        if movable and substitute not in (other, *assigned):
            assigned[assigned.index(movable[-1])] = substitute
            reviewers[author].append(movable[-1])
            return substitute
    return ""


def assign_testers(
    reviewers: Reviewers, enrollments: Enrollments, unseen: Collection[str], simulated: bool
) -> Reviewers:
    """Choose who tests each final model. No model goes to a node that would not score it."""
    testers: Reviewers = {author: [] for author in reviewers}
    node_load: Counter[int] = Counter()
    for author, (name, terms) in product(reviewers, enrollments.items()):
        entitled = simulated or name in reviewers[author] or name in unseen
        if entitled and name != author and terms.tests and node_load[terms.node] != terms.capacity:
            testers[author].append(name)
            node_load[terms.node] += 1
    return testers
