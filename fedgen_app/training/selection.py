"""Choose a client's model by LGFL's Algorithm 1 or, without review, by its own rows.

Scores come in lists with one per share of adapted weights, in the order of `SelectionRule.shares`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

UNREVIEWED, NO_VALIDATION = "it got no review", "it has no validation rows"
NOT_ADAPTED = "it finished no round of adaptation"
REFIT_NAMES = {
    "alone": "the model fitted to its rows alone",
    "intercept": "the global model with its own intercept",
    "last-layer": "the global model with its own last layer",
}

# Why a client keeps its model, and not the global one or that with the best weighted score.
Reason = Literal["better", "no-better", "within-noise", "floor", "better-alone"]


@dataclass(frozen=True)
class Scores:
    """These score one round's candidates. `own` is empty at a client without validation rows."""

    own: list[float]
    reviews: dict[str, list[float]] = field(default_factory=dict)
    errors: list[float] = field(default_factory=list)  # of `own` less the global model's score
    behind: list[bool] = field(default_factory=list)  # whether `own` is clearly worse than alone


@dataclass(frozen=True)
class Choice:
    """Round 0 and share 0 are the global model. `note` says why there was no proper choice."""

    round: int = 0
    share: float = 0.0
    rho: float | None = None
    gamma: float | None = None
    compared_on: tuple[str, ...] = ()
    note: str | None = None
    refit: str | None = None  # what its round fitted, if that was no gradient descent
    standard_error: float | None = None  # of `rho` less the global model's

    def __str__(self) -> str:
        kept = f"the weights of round {self.round}" if self.round else "the global model"
        kept = REFIT_NAMES.get(self.refit or "", kept)
        blended = f"{self.share:.0%} of " if 0 < self.share < 1 else ""
        return blended + kept + (f", as {self.note}" if self.note else "")


History = Mapping[int, Scores]


@dataclass(frozen=True)
class SelectionRule:
    reviewed: bool = False
    blends: tuple[float, ...] = ()  # shares below 1 that are candidates too
    alpha: float = 1.0
    beta: float = 0.0
    floor: float = 0.0
    patience: int | None = None
    enough: float | None = None
    lower_is_better: bool = False  # of the scores
    standard_errors: float = 0.0  # by which a candidate's own score is discounted
    refits: tuple[str, ...] = ()  # what the first rounds fit

    @property
    def shares(self) -> list[float]:
        """Return the shares to score. They include 0, the floor's baseline and the fallback."""
        return sorted({0.0, *self.blends, 1.0})

    def refit_in(self, number: int) -> str | None:
        return self.refits[number - 1] if 0 < number <= len(self.refits) else None

    def round_of(self, refit: str) -> int:
        return self.refits.index(refit) + 1 if refit in self.refits else 0

    def choose(self, history: History) -> Choice:
        if not history:
            return Choice(note=UNREVIEWED if self.reviewed else NOT_ADAPTED)
        last = max(history)
        if not history[last].own:  # such a client adapts only where there is no review
            return Choice(last, 1.0, note=NO_VALIDATION)
        if not (candidates := self.candidates(history)):
            return Choice(rho=history[last].own[0], note=UNREVIEWED)
        baseline, *adapted = candidates
        allowed = [
            each for each in adapted if self._clears_floor(each.gamma or 0, baseline.gamma or 0)
        ]
        if 0 in self.blends:
            allowed.insert(0, baseline)
        allowed = [each for each in allowed if not self._is_behind(each, history)] or allowed
        # Of equals the first wins, which is the nearest to the global model.
        return max(allowed, key=self.objective, default=baseline)

    def reason(self, history: History) -> Reason | None:
        """Return what decided the choice, or None if there was no proper one."""
        if (choice := self.choose(history)).note:
            return None
        candidates = self.candidates(history)
        if choice.round:
            is_better = self.objective(choice) > self.objective(candidates[0])
            was_forced = not is_better and self._is_behind(candidates[0], history)
            return "better-alone" if was_forced else "better" if is_better else None
        if replace(self, standard_errors=0).choose(history).round:
            return "within-noise"
        best = max(candidates, key=replace(self, standard_errors=0).objective)
        return "floor" if best.round and self.floor else "no-better"

    def candidates(self, history: History) -> list[Choice]:
        """Return all comparable candidates: the global model, then by share and by round."""
        reviewers, rounds = comparable(history) if self.reviewed else ((), sorted(history))
        if not (rounds and history[max(history)].own):
            return []

        def candidate(number: int, index: int) -> Choice:
            scores, share = history[number], self.shares[index]
            gamma = fmean(scores.reviews[name][index] for name in reviewers) if reviewers else None
            choice = Choice(0, share, scores.own[index], gamma, reviewers)
            if not share:
                return choice
            error = scores.errors[index] if scores.errors else None
            return replace(choice, round=number, refit=self.refit_in(number), standard_error=error)

        adapted = [candidate(n, index) for index in range(1, len(self.shares)) for n in rounds]
        return [candidate(rounds[0], 0), *adapted]

    def objective(self, choice: Choice) -> float:
        """Return the weighted score, rounded so that floating-point error cannot break ties."""
        discount = self._merit(self.standard_errors * (choice.standard_error or 0))
        weighted = self.alpha * ((choice.rho or 0) - discount) + self.beta * (choice.gamma or 0)
        return self._merit(round(weighted / (self.alpha + self.beta), 12))

    def should_stop(self, history: History) -> bool:
        best = self.choose(history)
        if best.note:
            return False
        idle = sum(number > max(best.round, len(self.refits)) for number in comparable(history)[1])
        is_stale = self.patience is not None and idle >= self.patience
        return is_stale or (
            self.enough is not None and self.objective(best) >= self._merit(self.enough)
        )

    def _is_behind(self, choice: Choice, history: History) -> bool:
        behind = history[choice.round or max(history)].behind
        return bool(self.alpha and behind) and behind[self.shares.index(choice.share)]

    def _merit(self, score: float) -> float:
        return -score if self.lower_is_better else score

    def _clears_floor(self, gamma: float, baseline: float) -> bool:
        return (
            self.floor * gamma <= baseline
            if self.lower_is_better
            else gamma >= self.floor * baseline
        )


def comparable(history: History) -> tuple[tuple[str, ...], list[int]]:
    """Return a set of reviewers, and the rounds that all of them scored.

    A gap costs either its reviewer or its round. The sets of reviewers tried are those common to
    all rounds, to two or to one, and the set that leaves the most reviews in use wins.
    """
    by_round = {number: frozenset(each.reviews) for number, each in history.items() if each.reviews}
    if not by_round:
        return (), []
    distinct = list(dict.fromkeys(by_round.values()))
    groups = [frozenset.intersection(*distinct), *(a & b for a in distinct for b in distinct)]
    options = [
        (tuple(sorted(group)), sorted(number for number in by_round if group <= by_round[number]))
        for group in dict.fromkeys(groups)
    ]
    return max(options, key=lambda option: len(option[0]) * len(option[1]))
