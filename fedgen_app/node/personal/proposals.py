"""Each personal round proposes one model for each client: a refit, or more gradient descent."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
import torch

from fedgen_app.common.arrays import Array
from fedgen_app.models.state import ModelState
from fedgen_app.node.local_model import fit_alone, train_alone
from fedgen_app.node.personal.context import PersonalizationContext
from fedgen_app.node.personal.history import AdaptationHistory
from fedgen_app.node.runtime import States
from fedgen_app.tasks.base import Task
from fedgen_app.tasks.classification import Classification
from fedgen_app.training.adaptation import blend
from fedgen_app.training.distillation import DistilledLoss, mixture_shift, with_teacher
from fedgen_app.training.last_layer import Design, LastLayer, fit_changes, fit_intercept
from fedgen_app.training.scoring import Scorer

PENALTIES = np.array([1e4, 1e3, 100, 10, 1, 0.1, 0.01])  # in rows
MIN_MINORITY = 5  # validation rows outside the commonest outcome


class Proposer:
    def __init__(self, run: PersonalizationContext) -> None:
        self.run, self.runtime, self.task = run, run.node.runtime, run.node.schema.task
        self.start, self.rule = run.start.state, run.method.rule
        # Fits go by the outputs that the model predicts from, which are `scale * raw + shift`.
        calibration, outputs = self.start.calibration, self.task.outputs
        self.scale = 1.0 if calibration is None else float(calibration[0, 0])
        self.shift = (0 if calibration is None else calibration[1, :outputs]) + run.risk_shift

    def propose(self, histories: Mapping[str, AdaptationHistory]) -> States:
        """Return this round's models. A network that does not allow the round's refit gets none."""
        if not histories:
            return {}
        if not (refit := self.rule.refit_in(self.run.round)):
            return self._descend({name: self._latest(each) for name, each in histories.items()})
        if refit == "alone":
            return self._alone([*filter(self._can_judge_alone, histories)])
        if not (layer := self._last_layer):
            return {}
        fit = self._intercept if refit == "intercept" else self._ridge
        return {
            name: layer.changed(self.start, fit(layer, name) / self.scale) for name in histories
        }

    def _latest(self, history: AdaptationHistory) -> ModelState:
        """Return the model to train on from. A classifier begins with its site's intercept."""
        number = history.last_round
        if self.rule.refit_in(number):
            number = self.rule.round_of("intercept") if self.task.has_classes else 0
        return blend(self.start, history.changes.get(number, {}))

    def _descend(self, states: States) -> States:
        run, method = self.run, self.run.method
        if method.from_scratch and run.round == 1 and self.runtime.recipe.exact_start:
            states = {name: fit_alone(run.node, name, state) for name, state in states.items()}
        rows = {name: self.runtime.rows.of(name, "train") for name in states}
        config = self.runtime.train_config(method.training)
        if method.distillation and self.task.has_classes:
            for name, own in rows.items():
                teacher = self._scorer.logits(own.inputs)
                site = fit_intercept(self.task, self._predicted(Design.of(own, teacher)))
                mixed = self._mixed(site)
                teacher = teacher + teacher.new_tensor(mixed / self.scale)
                rows[name] = with_teacher(own, teacher, self.shift + site - mixed)
            loss = cast(Task, DistilledLoss(method.distillation, self.scale))
            config = replace(config, task=loss, class_weights=None)
        return self.runtime.adapt(self.start, states, rows, config, method.head_only, run.round)

    def _can_judge_alone(self, client: str) -> bool:
        """Refuse validation rows of one outcome, on which a constant prediction would look best."""
        if self.task.site_metric_name == self.task.score_name:  # a quantity has no outcomes
            return True
        outcomes = self.task.outcomes(
            self.runtime.rows.of(client, "validation").targets.cpu().numpy()
        )
        return len(outcomes) - np.unique(outcomes, return_counts=True)[1].max() >= MIN_MINORITY

    def _alone(self, clients: list[str]) -> States:
        """Return the site-alone models, under the calibration that all candidates share."""
        trained = train_alone(self.run.node, clients, self.start.masks, self.runtime.recipe.rounds)
        return {name: state.calibrated(self.start.calibration) for name, state in trained}

    def _intercept(self, layer: LastLayer, name: str) -> Array:
        rows = self.runtime.rows.of(name, "train")
        design = self._predicted(Design.of(rows, self._scorer.logits(rows.inputs)))
        return self._mixed(fit_intercept(self.task, design))[None]

    def _ridge(self, layer: LastLayer, name: str) -> Array:
        """Refit the last layer, with the penalty that is best on the client's validation rows."""
        training, validation = (
            self._predicted(layer.design(self.runtime.rows.of(name, split)))
            for split in ("train", "validation")
        )
        site = np.zeros(self.task.outputs)
        if self.task.has_classes:  # as in distillation, the weights do not learn the class shares
            site = fit_intercept(self.task, training)
        changes = fit_changes(self.task, training.shifted(site), PENALTIES, self._whitening)
        best = changes[validation.shifted(site).losses(self.task, changes).argmin()]
        best[-1] += self._mixed(site)
        return best

    def _mixed(self, site: Array) -> Array:
        """Weigh the site's class shares against the federation's, as selection weighs scores."""
        if not isinstance(self.task, Classification):
            return site
        share = self.rule.alpha / (self.rule.alpha + self.rule.beta)
        return mixture_shift(site, self.task.class_rows or [1] * len(site), share)

    def _predicted(self, design: Design) -> Design:
        return replace(design, outputs=design.outputs * self.scale).shifted(self.shift)

    @cached_property
    def _scorer(self) -> Scorer:
        trainer = self.runtime.trainer
        return replace(Scorer.of(trainer.network, trainer.feature_of, self.start), calibration=None)

    @cached_property
    def _last_layer(self) -> LastLayer | None:
        shape = self.run.node.schema.row_shape
        return LastLayer.of(self._scorer, torch.zeros(2, *shape, device=self.runtime.device))

    @cached_property
    def _whitening(self) -> torch.Tensor | None:
        shape, layer = self.run.node.schema.row_shape, self._last_layer
        return layer.whitening(shape[0], self.runtime.device) if layer and len(shape) == 1 else None
