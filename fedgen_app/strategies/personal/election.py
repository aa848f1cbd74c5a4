"""Who reviews whom: LGFL's Algorithm 2, within what each node has agreed to."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgen_app.models.state import Arrays
from fedgen_app.queries.personal import Enrollment

Reviewers = dict[str, list[str]]  # each author's reviewers

NUMBERS_AT_ONCE = 2**22  # of all the clients' updates together: 32 MB


def similarities(start: Arrays, trained: Sequence[Arrays]) -> NDArray[Any]:
    """For each two clients, the cosine of their updates to a layer, averaged over the layers.

    It needs room for a few `[clients, clients]` arrays, however large the model is.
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
        lengths = np.sqrt(products.diagonal())
        lengths[lengths == 0] = 1
        products /= np.outer(lengths, lengths)
        total += products
    return total / len(layers)


def _updates(start: NDArray[Any], trained: list[NDArray[Any]]) -> Iterator[NDArray[np.float64]]:
    """`[clients, parameters]`, for some of the parameters at a time."""
    width = max(1, NUMBERS_AT_ONCE // len(trained))
    for first in range(0, start.size, width):
        part = slice(first, first + width)
        updates = np.array([each.reshape(-1)[part] for each in trained], dtype=np.float64)
        updates -= start.reshape(-1)[part]
        yield updates


def assign_reviewers(
    rankings: Mapping[str, Sequence[str]],
    offers: Mapping[str, Enrollment],
    size: int,
    max_load: float,
) -> Reviewers:
    """Authors take turns, each picking the first in its ranking that is willing and not busy.

    Busy is `max_load` times an even share of the work. When all are, the least busy helps out.
    What a node declines or caps is never overridden, so a panel may end up short.
    """
    willing = {name for name, offer in offers.items() if not offer.declines}
    wanted = sum(min(size, len(willing) - (author in willing)) for author in rankings)
    busy = math.ceil(max_load * wanted / max(len(willing), 1))
    panels: Reviewers = {author: [] for author in rankings}
    load: Counter[str] = Counter()
    node_load: Counter[int] = Counter()

    def has_room(name: str) -> bool:
        return name in willing and node_load[offers[name].node] != offers[name].capacity

    for turn in range(min(size, len(willing))):
        for author, ranking in rankings.items():
            if len(panels[author]) < turn:  # nothing has been freed since it came away empty
                continue
            taken, spare = {author, *panels[author]}, list(filter(has_room, ranking))
            if free := [name for name in spare if name not in taken]:
                added = min(free, key=lambda name: max(load[name] + 1 - busy, 0))
                panels[author].append(added)
            elif not (added := _swap(panels, author, spare)):
                continue
            load[added] += 1
            node_load[offers[added].node] += 1
    return panels


def remaining_capacity(
    offers: Mapping[str, Enrollment], panels: Reviewers
) -> dict[str, Enrollment]:
    """The offers, less the reviews that their nodes give already."""
    load = Counter(offers[name].node for panel in panels.values() for name in panel)
    return {
        name: offer.model_copy(update={"capacity": max(offer.capacity - load[offer.node], 0)})
        if offer.capacity
        else offer
        for name, offer in offers.items()
    }


def _swap(panels: Reviewers, author: str, spare: list[str]) -> str:
    """Only `author` and its own reviewers have room, so one of them relieves another's reviewer.

    Returns that one, if any.
    """
    for stand_in, (other, panel) in product(spare, panels.items()):
        movable = [name for name in panel if name not in (author, *panels[author])]
        if movable and stand_in not in (other, *panel):
            panel[panel.index(movable[-1])] = stand_in
            panels[author].append(movable[-1])
            return stand_in
    return ""


def assign_testers(
    panels: Reviewers, offers: Mapping[str, Enrollment], unseen: Collection[str], simulated: bool
) -> Reviewers:
    """Where each finished model is tested. No model goes to a node that would not score it."""
    testers: Reviewers = {author: [] for author in panels}
    node_load: Counter[int] = Counter()
    for author, (name, offer) in product(panels, offers.items()):
        entitled = simulated or name in panels[author] or name in unseen
        if entitled and name != author and offer.tests and node_load[offer.node] != offer.capacity:
            testers[author].append(name)
            node_load[offer.node] += 1
    return testers
