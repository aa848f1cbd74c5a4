"""Estimate the score at a new site, from models that each hold out a fold of whole sites.

Each fold repeats all of training, with its own audit, penalty and best round, in the same
exchanges as the run's own model. Only the encoding and the number of rounds are shared.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any, TypeVar

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.common.metrics import metric_of
from fedgen_app.models.wide_deep import additive_only
from fedgen_app.results.checkpoint import ModelProgress
from fedgen_app.server.federation import RunFederation
from fedgen_app.server.model_training import ModelTraining
from fedgen_app.tasks.base import Task
from fedgen_app.tasks.intervals import prediction_interval
from fedgen_app.training.pooled_fit import deal_folds
from fedgen_app.transport.lockstep import run_together

MIN_SITES = 3
MIN_ROWS = 10  # outside a site's commonest class, for its own score to mean something

Result = TypeVar("Result")
Estimate = dict[str, Any]
HeldOut = Sequence[Mapping[str, Arrays]]  # by fold, the counts at each of its sites


class SiteFolds:
    def __init__(self, run: RunFederation) -> None:
        self._run, progress, grid = run, run.progress, run.grid
        if not (progress.seconds or progress.outcome):
            rows = {name: grid.clients[at].rows.get("train") for name, at in grid.training.items()}
            # A fold holds out whole cohorts, or its sums would differ from the run's by one site.
            cohorts = {each[0]: each for each in grid.cohorts_of([n for n in rows if rows[n]])}
            sizes = {first: sum(rows[n] or 0 for n in names) for first, names in cohorts.items()}
            count, least = run.settings.evaluation.folds, 2 if grid.cohorts else MIN_SITES
            if progress.lineage and run.recipe.rounds < progress.lineage.rounds:
                count = 0  # they could not catch up with the earlier model
            firsts = deal_folds(sizes, count) if count and len(sizes) >= least else []
            dealt = [[name for first in fold for name in cohorts[first]] for fold in firsts]
            progress.folds = [ModelProgress(state=progress.state, held_out=each) for each in dealt]
        self._folds = [ModelTraining(run, each) for each in progress.folds]

    def beside(
        self,
        main: Callable[[], Result],
        step: Callable[[ModelTraining], object],
        may_skip: bool = False,
    ) -> Result:
        """Return the result of `main`, while each fold takes its `step` in the same exchanges.

        A fold that fails costs the estimate, and never the run.
        """
        errors: list[FedGenError] = []

        def attempt(fold: ModelTraining) -> Any:
            try:
                step(fold)
            except FedGenError as error:
                if not (may_skip and isinstance(error, ResumableError)):
                    errors.append(error)

        if not self._folds:
            return main()
        steps: list[Callable[[], Any]] = [partial(attempt, each) for each in self._folds]
        result: Result = run_together(self._run.grid, [main, *steps])[0]
        if errors:
            self._folds, self._run.progress.folds = [], []
            self._run.note(
                f"The score at a new site is not estimated, as a fold failed. {errors[0]}"
            )
        return result

    def count_held_out(
        self, main: Callable[[], Result], with_start: bool
    ) -> tuple[Result, HeldOut, HeldOut]:
        """Return the result of `main`, the folds' counts and, `with_start`, those of round 0."""
        progress, counts = self._run.progress, []

        def score(fold: ModelTraining) -> None:
            _, state = progress.chosen(fold.progress)
            states = [state, additive_only(state)] if with_start else [state]
            counts.append(
                fold.loop.count_held_out(len(progress.seconds), states, fold.progress.held_out)
            )

        result = self.beside(main, score)
        trained, start, *_ = *zip(*counts if self._folds else (), strict=True), (), ()
        return result, trained, start


def summarise(task: Task, folds: HeldOut) -> Estimate | None:
    """Return the mean score of the held-out sites, and the range that a new one may fall in.

    If most sites are too small or too pure to be scored one by one, whole folds stand for them.
    """
    sites = dict(sorted((name, counts) for fold in folds for name, counts in fold.items()))
    if len(sites) < 2:
        return None
    metric, over = task.headline_name, "sites"
    scores = _known({name: task.headline(counts, MIN_ROWS) for name, counts in sites.items()})
    rows = {name: task.count_rows(counts) or 0 for name, counts in sites.items()}
    if len(scores) < MIN_SITES or 2 * sum(map(rows.__getitem__, scores)) < sum(rows.values()):
        totals = {
            f"fold {at}": task.total(fold.values()) for at, fold in enumerate(folds, 1) if fold
        }
        scores, over = _known({name: task.headline(each) for name, each in totals.items()}), "folds"
    if len(scores) < 2:
        metric, over = task.score_name, "sites"
        scores = {name: task.metrics(counts)[metric] for name, counts in sites.items()}
    low, high = prediction_interval(list(scores.values()), metric_of(metric))
    headline = {"metric": metric, "score": fmean(scores.values()), "low": low, "high": high}
    return headline | {"folds": len(folds), "over": over, "scores": scores}


def _known(scores: Mapping[str, float | None]) -> dict[str, float]:
    return {name: score for name, score in scores.items() if score is not None}
