"""Train one global model: the run's own, or that of a fold, which holds some sites out."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from fedgen_app.builders.warm_start import revived
from fedgen_app.common.errors import wrap_errors
from fedgen_app.models.state import ModelState
from fedgen_app.results.best import Best, update_best
from fedgen_app.results.checkpoint import ModelProgress
from fedgen_app.server.exact_start import exact_start
from fedgen_app.server.federation import FoldFederation, RunFederation
from fedgen_app.server.round_loop import RoundLoop, RoundResult, Validation
from fedgen_app.server.update import earlier_state
from fedgen_app.strategies.lifecycle import hooks_of
from fedgen_app.strategies.registry import build_strategy
from fedgen_app.transport.lockstep import SharedGrid

CLEAR_GAIN, ROUNDING = 1e-3, 1e-4  # as shares of the loss


class ModelTraining:
    def __init__(self, run: RunFederation, progress: ModelProgress) -> None:
        self.progress, self.settings, is_fold = progress, run.settings, bool(progress.held_out)
        grid = SharedGrid(run.grid, progress.held_out)
        self.view = (FoldFederation if is_fold else RunFederation)(grid, run.progress, run.folder)
        self.view.hooks, self.view.reduced = run.hooks, run.reduced
        strategy = build_strategy(run.settings, personal=not is_fold)
        self.hooks = hooks_of(strategy)
        if progress.strategy.attributes:
            with self._calling("load_state_dict"):
                self.hooks.load_state_dict(progress.strategy.decode())
        run.hooks.append((progress, self.hooks))
        task, features = run.schema.task, len(run.features.names)
        self.loop = RoundLoop(grid, strategy, run.settings, run.recipe, task, features)

    def prepare(self) -> None:
        if not self.view.progress.is_reduced:
            with self._calling("prepare"):
                self.hooks.prepare(self.view)

    def initialize(self) -> dict[str, Any] | None:
        """Set the model that round 1 starts from, and say how any exact start was fitted."""
        if not self.view.progress.is_reduced:
            with self._calling("initialize"):
                self.progress.state = self.hooks.initialize(self.view, self.progress.state)
        # A fold starts afresh, since the earlier model has seen the sites that it holds out.
        continues = bool(self.view.progress.lineage) and not self.view.is_fold
        if continues:
            self._start_from_earlier()
        if not self.view.recipe.exact_start:
            return None
        self.progress.state, facts = exact_start(self.view, self.progress.state, continues)
        return facts

    def run_round(self, number: int) -> RoundResult:
        progress, before = self.progress, self.progress.latest
        result = self.loop.run_round(number, progress.state, progress.server)
        self._keep_if_best(number - 1, before, result.validation_before)
        progress.state = result.state
        return result

    def validate_last(self, number: int) -> Validation:
        """Validate the last round, which no later one can do."""
        validation = self.loop.validate(number, self.progress.latest)
        self._keep_if_best(number, self.progress.latest, validation)
        return validation

    def finalize(self, model: ModelState) -> dict[str, Any]:
        with self._calling("finalize"):
            return self.hooks.finalize(self.view, model)

    def _start_from_earlier(self) -> None:
        """Make the earlier model the best so far, which later ones must beat on validation rows."""
        fresh = self.progress.state
        state = earlier_state(self.view, fresh)
        validation = self.loop.validate(0, state)
        # A linear fit to the same rows ties with it, and only that one has intervals.
        factor = 1 + (ROUNDING if self.view.recipe.network == "linear" else -CLEAR_GAIN)
        by_site = {name: (n, factor * loss) for name, (n, loss) in validation.by_site.items()}
        self._keep_if_best(0, state, replace(validation, by_site=by_site))
        self.progress.state = revived(state, fresh)

    def _keep_if_best(self, number: int, state: ModelState, validation: Validation) -> None:
        suppressed, best = self.view.saved_model(state).suppressed, self.progress.best
        if metrics := validation.metrics:
            scores = metrics[self.view.score_name], metrics["loss"]
            self.progress.best = update_best(
                best, Best(number, *scores, suppressed, state, validation.by_site)
            )
        elif best and best.suppressed != suppressed:
            self.progress.best = None

    def _calling(self, hook: str) -> AbstractContextManager[None]:
        return wrap_errors(f"The strategy {self.settings.strategy} failed in {hook}")
