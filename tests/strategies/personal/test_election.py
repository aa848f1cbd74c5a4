import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgen_app.queries.personal import Enrollment
from fedgen_app.strategies.personal import election
from fedgen_app.strategies.personal.election import assign_reviewers, similarities

NAMES = "abcdef"
ALPHABETICAL = dict.fromkeys(NAMES, NAMES)


def enrollments(declining="", capacities=None, nodes=range(6), names=NAMES):
    return {
        name: Enrollment(
            key="0" * 64,
            node=node,
            simulated=False,
            declines="no" if name in declining else None,
            capacity=(capacities or {}).get(node),
            can_validate=True,
            tests=True,
        )
        for name, node in zip(names, nodes, strict=False)
    }


def as_text(reviewers):
    return ["".join(assigned) for assigned in reviewers.values()]


def loads(reviewers):
    return Counter("".join(as_text(reviewers)))


def test_similarity_is_the_mean_over_layers_of_the_updates_cosine():
    start = {"big.weight": np.ones(1), "big.bias": np.ones(1), "small.weight": np.full(2, 5.0)}
    updates = [([300], [400], [1, 0]), ([400], [300], [-1, 0]), ([0], [0], [1, 0])]
    trained = [
        {name: start[name] + each for name, each in zip(start, update, strict=True)}
        for update in updates
    ]
    assert similarities(start, trained)[0] == pytest.approx([1, (24 / 25 - 1) / 2, (0 + 1) / 2])


def test_similarity_is_worked_out_in_bounded_memory(monkeypatch):
    updates = np.random.default_rng(0).normal(size=(20, 50_000)).astype(np.float32)
    start, trained = {"w": np.zeros(50_000, np.float32)}, [{"w": each} for each in updates]
    monkeypatch.setattr(election, "NUMBERS_AT_ONCE", 20 * 999)
    tracemalloc.start()
    found = similarities(start, trained)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < updates.nbytes / 5
    units = updates / np.linalg.norm(updates, axis=1, keepdims=True)
    np.testing.assert_allclose(found, units @ units.T, atol=1e-5)


def test_without_a_limit_on_load_each_gets_the_first_in_its_ranking():
    reviewers = assign_reviewers(ALPHABETICAL, enrollments(), size=2, max_load=100)
    assert as_text(reviewers) == ["bc", "ac", "ab", "ab", "ab", "ab"]


def test_the_next_in_rank_stands_in_for_one_that_declines_or_is_full():
    reviewers = assign_reviewers(ALPHABETICAL, enrollments("a", {1: 2}), size=1, max_load=100)
    assert as_text(reviewers) == ["b", "c", "b", "c", "c", "c"]


def test_load_is_spread_though_all_prefer_the_same_reviewers():
    reviewers = assign_reviewers(ALPHABETICAL, enrollments(), size=2, max_load=1.5)
    assert max(loads(reviewers).values()) == 3
    assert {len(assigned) for assigned in reviewers.values()} == {2}


def test_a_cap_covers_all_the_clients_of_a_node():
    capped = enrollments("def", {0: 4}, [0, 0, 0, 1, 1, 1])
    reviewers = assign_reviewers(ALPHABETICAL, capped, size=3, max_load=1)
    assert sorted(map(len, reviewers.values())) == [0, 0, 1, 1, 1, 1]


def test_scarce_reviewers_are_swapped_so_that_nobody_goes_without():
    scarce = enrollments(capacities=dict.fromkeys(range(3), 1), names="abc")
    assert as_text(assign_reviewers(dict.fromkeys("abc", "abc"), scarce, 5, 1.2)) == [*"cab"]


@pytest.mark.parametrize(("names", "expected"), [("a", [""]), ("ab", ["b", "a"])])
def test_tiny_federations_get_whom_there_is(names, expected):
    reviewers = assign_reviewers(dict.fromkeys(names, names), enrollments(names=names), 10, 1.2)
    assert as_text(reviewers) == expected


@given(
    st.lists(st.permutations(NAMES), min_size=6, max_size=6),
    st.sets(st.sampled_from(NAMES)),
    st.dictionaries(st.integers(0, 5), st.integers(0, 4)),
    st.integers(1, 7),
)
def test_terms_are_kept_and_no_author_is_short_while_one_is_free(rankings, declining, caps, size):
    rankings = dict(zip(NAMES, rankings, strict=True))
    reviewers = assign_reviewers(rankings, enrollments(declining, caps), size, 1.0)
    load = loads(reviewers)
    capacity = {name: caps.get(node, 99) - load[name] for node, name in enumerate(NAMES)}
    assert min(capacity.values()) >= 0
    assert not declining & load.keys()
    for author, assigned in reviewers.items():
        assert len({*assigned} - {author}) == len(assigned) <= size
        spare = {name for name in NAMES if capacity[name]} - declining - {author, *assigned}
        assert len(assigned) == size or not spare
