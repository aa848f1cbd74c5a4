"""Train any base strategy, then let each client adapt the global model.

Fine-tuning goes on minimising the client's own cross-entropy, and `local` does so from an untrained
network. Ditto (Li, Hu, Beirami and Smith 2021) adds `lambda / 2 * |v - w|^2`, for personal weights
`v` and global `w`. Without review a client keeps the round that is best on its own validation rows.

Departure from Ditto's paper: `w` is the finished global model, and is not trained alongside `v`.
"""

import shutil
from collections.abc import Mapping
from typing import Any

from flwr.serverapp.strategy import Strategy

from fedgen_app.common.formatting import print_lines
from fedgen_app.common.metrics import seconds_per_round
from fedgen_app.common.progress import Step, show_step
from fedgen_app.config.personal import REFITS
from fedgen_app.config.settings import Settings
from fedgen_app.models.state import ModelState
from fedgen_app.queries.personal import PersonalizationConfig
from fedgen_app.queries.records import PROXIMAL_MU
from fedgen_app.results.folder import RunFolder
from fedgen_app.strategies.lifecycle import Federation, State
from fedgen_app.strategies.personal import console
from fedgen_app.strategies.personal.election import Enrollments, Reviewers
from fedgen_app.strategies.personal.loop import PersonalLoop
from fedgen_app.strategies.personal.progress import PersonalizationState
from fedgen_app.strategies.personal.summary import list_candidates, summarise_personal
from fedgen_app.strategies.wrapper import Wrapper
from fedgen_app.training.selection import SelectionRule

RATE_DIVISOR = 10  # of the global learning rate. benchmarks/personal_tuning.py chose it.


class Personalized(Wrapper):
    """The round loop trains `base` through this, and `finalize` then personalises its model."""

    def __init__(self, base: Strategy, settings: Settings) -> None:
        super().__init__(base)
        self.settings = settings
        self.loop: PersonalLoop | None = None
        self._stored: PersonalizationState | None = None

    def finalize(self, federation: Federation, model: ModelState) -> dict[str, Any]:
        """Run the rounds of adaptation and review, and have each client select its model."""
        summary = super().finalize(federation, model)
        stored = self._stored or PersonalizationState()
        method = personal_method(self.settings, federation.recipe.exact_start)
        if self._stored:
            print_lines(f"Resuming after personal round {len(stored.seconds)}.")
        loop = self.loop = PersonalLoop(federation, method, self.choose_reviewers, stored)
        federation.checkpoint()  # nodes name their folders after the run, so it must keep that name
        loop.enrol()
        if stored.seconds and not loop.progress.seconds:
            print_lines("A client has none of its earlier work, so personalisation begins again.")
        progress, shown = loop.progress, 0
        print_lines(*console.opening_lines(progress, method))
        while not loop.is_done:
            adapted, reviews = loop.run_round()
            federation.checkpoint()
            line = console.round_line(progress, method, adapted, reviews)
            show_step(Step(line, len(progress.seconds), method.rounds, is_logged=True))
            console.show_exclusions(progress.left_out[shown:])
            shown = len(progress.left_out)
        results = loop.select()
        console.show_exclusions([*progress.left_out[shown:], *results.refused])
        if progress.simulated and not results.unfinished:
            shutil.rmtree(RunFolder(federation.path).personal_work, ignore_errors=True)
        federation.write("candidates.jsonl", list_candidates(results))
        personal = summary["personal"] = summarise_personal(
            progress, method, results, federation.score_name
        )
        if method.from_scratch:  # there is no global model, so runs are ranked by the clients' own
            key, seconds = "unseen" if results.unseen else "own", progress.seconds
            summary[f"test_{federation.score_name}"] = personal[key]
            summary["rounds_completed"] = len(seconds)
            summary["seconds_per_round"] = seconds_per_round(seconds)
        return summary

    def state_dict(self) -> State:
        progress = self.loop.progress if self.loop else self._stored
        stored = progress and progress.model_dump_json(by_alias=True)
        return super().state_dict() | {"personal": stored}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        if stored := state.get("personal"):
            self._stored = PersonalizationState.model_validate_json(stored)

    def choose_reviewers(
        self, nodes: Mapping[str, int], enrollments: Enrollments, assigned: Reviewers
    ) -> Reviewers:
        """Choose reviewers for enrolled clients that `assigned` lacks. `nodes` has their ids."""
        return {}


def personal_method(settings: Settings, exact_start: bool) -> PersonalizationConfig:
    personal, lgfl, name = settings.personal, settings.lgfl, settings.adaptation
    is_reviewed = settings.strategy == "lgfl"
    # With classes, `floor` and `enough` are stated as accuracies.
    metric = personal.metric or (
        "accuracy" if is_reviewed and (lgfl.floor or lgfl.enough) else "brier"
    )
    if name == "local":  # as much training as a client does in a federation
        return PersonalizationConfig(rounds=settings.rounds, from_scratch=True, metric=metric)
    rule = SelectionRule()
    if is_reviewed:
        terms = {"alpha", "beta", "floor", "patience", "enough", "standard_errors"}
        # Training alone is a cheap refit only where the model has an exact fit.
        refits = [
            each for each in REFITS if each in lgfl.refits and (exact_start or each != "alone")
        ]
        rule = SelectionRule(
            reviewed=True,
            blends=tuple(lgfl.blends),
            refits=tuple(refits),
            **{key: getattr(lgfl, key) for key in terms},
        )
    rate = personal.learning_rate or settings.training.learning_rate / RATE_DIVISOR
    training = {"learning-rate": rate} | personal.model_dump(include={"epochs"}, exclude_none=True)
    return PersonalizationConfig(
        rounds=len(rule.refits) + personal.rounds,
        training=training
        | ({PROXIMAL_MU: settings.ditto.proximal_weight} if name == "ditto" else {}),
        head_only=name == "finetune" and settings.finetune.layers == "head",
        distillation=lgfl.distillation if is_reviewed else 0,
        metric=metric,
        rule=rule,
        min_rows=lgfl.min_rows,
    )
