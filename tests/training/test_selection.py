"""Check the choice among candidates, on scores small enough to work by hand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgen_app.training.selection import Choice, Scores, SelectionRule, comparable

# Scores are of the global model, the half blend and the adapted weights.
HISTORY = {
    1: Scores([0.5, 0.7, 0.8], {"a": [0.6, 0.6, 0.3], "b": [0.4, 0.3, 0.3]}),
    2: Scores([0.5, 0.8, 0.9], {"a": [0.6, 0.5, 0.1], "b": [0.4, 0.3, 0.1]}),
}


def reviewed(blends=(0.0, 0.5), alpha=0.5, beta=0.5, **others):
    return SelectionRule(reviewed=True, blends=blends, alpha=alpha, beta=beta, **others)


def chosen(rule, history=HISTORY):
    choice = rule.choose(history)
    return choice.round, choice.share


def reviewed_by(*groups):
    return {
        number: Scores([0.5] * 3, {name: [0.5] * 3 for name in group})
        for number, group in enumerate(groups, start=1)
    }


def test_the_highest_weighted_sum_wins():
    assert reviewed().choose(HISTORY) == Choice(2, 0.5, 0.8, 0.4, ("a", "b"))
    assert chosen(reviewed(alpha=1, beta=0)) == (2, 1.0)
    assert chosen(reviewed(alpha=0, beta=1)) == (0, 0.0)
    assert chosen(reviewed(alpha=1, beta=3)) == (1, 0.5)  # 0.5125, to 0.5 for the next two


def test_the_papers_candidates_are_the_adapted_weights_alone():
    history = {1: Scores([0.9, 0.6], {"a": [0.9, 0.4]}), 2: Scores([0.9, 0.7], {"a": [0.9, 0.2]})}
    assert chosen(reviewed(blends=()), history) == (1, 1.0)
    assert chosen(reviewed(blends=(), floor=0.5), history) == (0, 0.0)


@pytest.mark.parametrize(("floor", "expected"), [(0.8, (2, 0.5)), (0.85, (1, 0.5)), (1, (0, 0))])
def test_the_floor_is_a_share_of_the_global_models_gamma(floor, expected):
    assert chosen(reviewed(floor=floor)) == expected


def test_of_equals_the_nearest_to_the_global_model_wins():
    assert chosen(reviewed(), reviewed_by("ab", "ab")) == (0, 0.0)
    assert chosen(reviewed(blends=(0.5,)), reviewed_by("ab", "ab")) == (1, 0.5)


def test_without_review_the_best_round_on_own_rows_wins_though_the_global_model_is_better():
    history = {number: Scores([0.9, own]) for number, own in enumerate([0.6, 0.8, 0.8, 0.7], 1)}
    assert SelectionRule().choose(history) == Choice(2, 1.0, 0.8)


def test_a_lenient_reviewer_of_one_round_cannot_lift_it():
    lifted = Scores(HISTORY[1].own, HISTORY[1].reviews | {"c": [1, 1, 1]})
    assert reviewed().choose(HISTORY | {1: lifted}) == reviewed().choose(HISTORY)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (["abc", "ab", "abc"], ("ab", [1, 2, 3])),
        (["abc", "a", "abc"], ("abc", [1, 3])),
        (["ab", "", "ab"], ("ab", [1, 3])),
        (["bde", "bcde", "bcde", "acde", "acde"], ("cde", [2, 3, 4, 5])),
        (["a", "b", "b"], ("b", [2, 3])),
    ],
)
def test_a_gap_costs_as_few_reviews_as_it_can(groups, expected):
    reviewers, rounds = comparable(reviewed_by(*groups))
    assert ("".join(reviewers), rounds) == expected


@given(st.lists(st.sets(st.sampled_from("abcd")), min_size=1, max_size=6))
def test_compared_rounds_were_all_scored_by_the_same_reviewers(groups):
    reviewers, rounds = comparable(reviewed_by(*groups))
    assert bool(reviewers) == bool(rounds) == any(groups)
    assert all({*reviewers} <= groups[number - 1] for number in rounds)


@pytest.mark.parametrize("history", [{}, reviewed_by("", "")])
def test_with_no_review_the_global_model_is_kept(history):
    assert str(reviewed(blends=(0.5,)).choose(history)) == "the global model, as it got no review"


def test_fine_tuning_without_validation_rows_keeps_the_last_round():
    assert chosen(SelectionRule(), {1: Scores([]), 2: Scores([])}) == (2, 1.0)


def test_a_client_stops_when_patience_runs_out_or_its_model_is_good_enough():
    stale = HISTORY | {3: HISTORY[1], 4: HISTORY[1]}
    assert [reviewed(patience=each).should_stop(stale) for each in (2, 3)] == [True, False]
    assert [reviewed(enough=each).should_stop(HISTORY) for each in (0.6, 0.61)] == [True, False]
    assert not reviewed().should_stop(stale)


def test_rounds_without_reviews_use_up_no_patience():
    unreviewed = HISTORY | {3: Scores([0.5] * 3), 4: Scores([0.5] * 3)}
    assert not reviewed(patience=1).should_stop(unreviewed)


def test_a_gain_within_its_standard_error_keeps_the_global_model():
    history = {1: Scores([0.5, 0.6, 0.7], {"a": [0.5, 0.5, 0.45]}, errors=[0, 0.08, 0.16])}
    cases = {0: ((1, 1.0), "better"), 1: ((1, 0.5), "better"), 2: ((0, 0.0), "within-noise")}
    for count, expected in cases.items():
        rule = reviewed(standard_errors=count)
        assert (chosen(rule, history), rule.reason(history)) == expected
    errors = {1: Scores([0.5, 0.4, 0.3], {"a": [0.5, 0.5, 0.55]}, errors=[0, 0.08, 0.16])}
    assert chosen(reviewed(standard_errors=1, lower_is_better=True), errors) == (1, 0.5)


def test_what_trails_training_alone_is_ruled_out_unless_the_floor_leaves_nothing_else():
    history = {1: Scores([0.5, 0.6, 0.9], {"a": [0.8, 0.6, 0.2]}, behind=[True, True, False])}
    assert (chosen(reviewed(), history), reviewed().reason(history)) == ((1, 1.0), "better-alone")
    assert chosen(reviewed(floor=0.7), history) == (0, 0.0)


def test_refits_use_up_no_patience():
    history = {number: Scores([0.9, 0.5, 0.5], {"a": [0.9, 0.5, 0.5]}) for number in (1, 2, 3)}
    rule = reviewed(patience=2, refits=("intercept", "last-layer"))
    assert rule.reason(history) == "no-better"
    assert not rule.should_stop(history)
    assert rule.should_stop(history | {4: history[1]})
