"""Agree, fit, calibrate and test the additive model under differential privacy."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fedgen_app.builders.exact_start import design_width, with_fitted
from fedgen_app.builders.network import initial_network, initial_state, stacking_for
from fedgen_app.builders.schema_checks import check_against_schema
from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.common.formatting import list_reasons, print_lines
from fedgen_app.common.progress import Step, show_step
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.columns.notices import left_out_notices
from fedgen_app.datasets.features.media import Words
from fedgen_app.datasets.private.agreement import agree_privately
from fedgen_app.models.state import CALIBRATION, CLOSED, MASKS, OPEN
from fedgen_app.queries import private as queries
from fedgen_app.queries.base import Empty
from fedgen_app.queries.private import NoisyRequest
from fedgen_app.results.checkpoint import Checkpoint, Outcome
from fedgen_app.results.strategy_state import StrategyState
from fedgen_app.server import summary
from fedgen_app.server.federation import RunFederation
from fedgen_app.server.noisy_sums import LAST_SHARE, NoisySums
from fedgen_app.server.protection import protection_notices
from fedgen_app.server.schema_agreement import publish
from fedgen_app.tasks.classification import Classification
from fedgen_app.tasks.private_scores import noisy_platt_scaling, private_scores
from fedgen_app.training.private_fit import MAX_GRAM_WIDTH, STEPS, Descent, Whitening
from fedgen_app.transport.exchange import Replies, ask

# Of the budget. The encoding takes what it needs first, and the steps take all the rest.
GRAM_SHARE, CALIBRATION_SHARE, TEST_SHARE = 0.04, 0.06, 0.15
UNTESTED = "The model is saved, but it could not be tested."
LEFT_OUT = [
    "the shortcut audit",
    "the check that sites share no people",
    "the network beside the additive model",
    "validation scores",
    "the estimate at a new site",
    "each training site's own scores",
    "the table of coefficients",
]


def begin_privately(sums: NoisySums, settings: Settings) -> Checkpoint:
    grid, data = sums.grid, settings.data
    replies = ask(grid, queries.HEADER, dict.fromkeys(grid.training, Empty()))
    replies.require(grid.federation.quorum_size(len(grid.training)), "named its columns")
    schema = agree_privately(sums, {site: e.names for site, e in replies.by_client.items()}, data)
    if isinstance(schema.task, Classification):
        schema.task.decide_by(settings.training.class_weights)
    check_against_schema(settings, schema)
    publish(grid.registry, schema)
    return Checkpoint(
        settings=settings,
        schema=schema,
        state=initial_state(settings.model, schema, settings.seed),
        stacking=stacking_for(settings, schema),
        notices=[*protection_notices(grid, settings), *left_out_notices(schema)],
    )


@dataclass
class PrivateRun:
    """The checkpoint keeps every sum that was paid for, so that a resume pays for none again."""

    run: RunFederation
    sums: NoisySums
    kept: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        run = self.run
        self.task, self.scores = run.schema.task, private_scores(run.schema.task)
        self.kept, self.masks = run.progress.strategy.decode(), self._masks()
        self.network = initial_network(run.settings.model, run.schema, run.settings.seed)
        self.width = design_width(self.network, run.schema.row_shape[-1]) + 1

    def train_and_test(self) -> dict[str, Any]:
        run, privacy = self.run, self.run.settings.privacy
        if not run.progress.outcome:
            self._fit()
            self._calibrate()
        run.delivered.write(run.folder.model)
        metrics = self._test()
        unit = "person" if run.settings.data.group else "row"
        spent = {"epsilon": self.sums.epsilon, "delta": privacy.delta, "unit": unit}
        results: dict[str, Any] = (
            summary.describe_run(run) | metrics | {"delivered_round": len(run.progress.seconds)}
        )
        return results | {"privacy": results["privacy"] | spent | {"left_out": LEFT_OUT}}

    def _fit(self) -> None:
        run, task, sums, kept = self.run, self.task, self.sums, self.kept
        steps, rows = STEPS if run.settings.patience else run.settings.rounds, task.training_rows
        if "descent" not in kept:
            whitening, kept["squared_norm"] = self._whitening()
            start = np.zeros((self.width, task.outputs))
            start[-1] = task.constant_outputs(None)
            self._keep(whitening=vars(whitening), descent=vars(Descent(start, 0 * start, start)))
        whitening, descent = Whitening(**kept["whitening"]), Descent(**kept["descent"])
        curvature, squared_slope = self.scores.curvature
        bound, sloped = (kept["squared_norm"] * squared_slope) ** 0.5, task.sloped_outputs
        reserved = sums.total * (CALIBRATION_SHARE + TEST_SHARE * (not run.grid.unseen))
        while descent.step < steps:
            started, arrays = time.perf_counter(), {"weights": descent.trial, **vars(whitening)}
            request = NoisyRequest(bound=bound).with_arrays(arrays | self.masks)
            cost = (sums.left - reserved) / (steps - descent.step)
            gradient, _, replies = sums.ask(queries.GRADIENT, request, cost, self.width * sloped)
            change = np.zeros_like(descent.weights)
            change[:, :sloped] = (
                whitening(gradient.reshape(-1, sloped).T).T * bound / rows / curvature
            )
            descent.advance(change, steps)
            self._record(descent.step, replies, time.perf_counter() - started)
            self._keep(descent=vars(descent))
            line = f"Round {descent.step:>{len(str(steps))}}/{steps}  epsilon {sums.epsilon:.2f}"
            if replies.errors:
                print_lines(line, f"  Left out {list_reasons(replies.left_out)}")
            else:
                show_step(Step(line, descent.step, steps, is_logged=True))
        state = replace(run.progress.state, masks=self.masks.get(MASKS))
        run.progress.state = with_fitted(
            self.network, state, descent.average, np.ones(self.width - 1)
        )

    def _whitening(self) -> tuple[Whitening, float]:
        schema, width = self.run.schema, self.width
        squared_norm = 1 + sum(self._typical_square(each) for each in schema.features)
        if width > MAX_GRAM_WIDTH:
            return Whitening.even(squared_norm, width)
        request = NoisyRequest(bound=squared_norm**0.5).with_arrays(self.masks)
        cost, size = GRAM_SHARE * self.sums.total, width * (width + 1) // 2
        triangle, noise, _ = self.sums.ask(queries.GRAM, request, cost, size)
        scale = squared_norm / self.task.training_rows
        return Whitening.of(triangle * scale, noise * scale, width)

    def _typical_square(self, feature: Any) -> float:
        """Return about the squared norm of a feature's columns, as the network reads them."""
        if self.run.recipe.network == "linear":
            return 1 if isinstance(feature, Words) else float(feature.width)
        return 9 if isinstance(feature, Words) else 1

    def _calibrate(self) -> None:
        """Undo the bias of clipping, on the training rows, which a noisy fit cannot overfit."""
        run, task, scores, sums = self.run, self.task, self.scores, self.sums
        current = task.initial_calibration() if task.has_intervals else None
        current = np.array([[1.0], [0.0]]).repeat(task.outputs, 1) if current is None else current
        outcome, edges = Outcome(len(run.progress.seconds), {}), scores.edges()
        cost = min(CALIBRATION_SHARE * sums.total, LAST_SHARE * sums.left)
        request = self._scoring(current, edges, None)
        found, noise, _ = sums.ask(queries.FITTED_SCORES, request, cost, scores.size(edges))
        calibration, counts = current, scores.counts(found, edges, noise)
        is_binary = task.has_classes and task.outputs == 2
        if counts and (task.has_intervals or (is_binary and run.settings.calibrate)):
            outcome.calibrated_on = "training-rows"
            if is_binary:
                calibration = noisy_platt_scaling(found, edges, noise)
                counts = scores.counts(found, edges * calibration[0, 1] + calibration[1, 1], noise)
            else:
                calibration = np.array(task.recalibrate(counts, current))
        rule = run.settings.threshold
        if not isinstance(rule, str | dict):
            outcome.threshold = rule
        elif not (counts and (found_at := task.tune_threshold(counts, rule))):
            run.note("No threshold was chosen, as none reaches the target or the noise hides it.")
        else:
            outcome.threshold = found_at
        outcome.calibration, run.progress.outcome = calibration.tolist(), outcome
        self._keep(edges=scores.edges(counts))

    def _test(self) -> dict[str, Any]:
        run, sums, edges, model = self.run, self.sums, self.kept["edges"], self.run.delivered
        if "tested" not in self.kept:
            calibration, size = np.array(model.state.calibration), self.scores.size(edges)
            request = self._scoring(calibration, edges, model.threshold)
            if run.grid.unseen:
                # If they are like the training sites, each one's own noise would hide its rows.
                typical = self.task.training_rows / len(run.grid.training)
                are_small = typical < 2 * self.scores.fewest_rows(edges, sums.total**-0.5)
                found, noise, replies = sums.ask_unseen(request, size, together=are_small)
                if replies.missing and not found:
                    raise ResumableError(f"{UNTESTED} {list_reasons(replies.left_out)}")
            else:
                total, noise, replies = sums.ask(
                    queries.TEST_SCORES, request, LAST_SHARE * sums.left, size
                )
                found = {"": total}
            self._keep(
                tested=found, noise=noise, sites=len(replies.by_client), untested=replies.left_out
            )
        found, noise, untested = (self.kept[key] for key in ("tested", "noise", "untested"))
        total = sum(found.values(), np.zeros(self.scores.size(edges)))
        if not (found and (counts := self.scores.counts(total, edges, noise * len(found) ** 0.5))):
            why = list_reasons(untested) or "The noise hides so few test rows"
            raise FedGenError(f"{UNTESTED} {why}. 'fedgen evaluate' scores it where the rows are.")
        alone = {
            name: self.scores.counts(each, edges, noise) for name, each in found.items() if name
        }
        shown = {name: each for name, each in alone.items() if each}
        untested |= dict.fromkeys(alone.keys() - shown.keys(), "the noise hides its own score")
        return summary.describe_test(run, counts, [], shown, untested, self.kept["sites"])

    def _scoring(self, calibration: Array, edges: Array, threshold: float | None) -> NoisyRequest:
        arrays = {
            "weights": self.kept["descent"]["average"],
            CALIBRATION: calibration,
            "edges": edges,
        }
        return NoisyRequest(threshold=threshold).with_arrays(arrays | self.masks)

    def _masks(self) -> Arrays:
        """Return FedGen's masks, which without the audit only `fedgen.drop` closes."""
        settings, features = self.run.settings, self.run.features
        if settings.strategy != "fedgen":
            return {}
        masks = np.full(len(features.names), OPEN, np.float32)
        masks[list(features.resolve(settings.fedgen.trust, settings.fedgen.drop)[1])] = CLOSED
        return {MASKS: masks}

    def _record(self, number: int, replies: Replies[Arrays], seconds: float) -> None:
        sites = {"trained": list(replies.by_client), "left_out": replies.left_out, "clipped": []}
        self.run.folder.add_metrics(
            {"round": number, "train": {}, "gates": {}, "validation": {}} | sites
        )
        self.run.progress.seconds.append(seconds)

    def _keep(self, **results: Any) -> None:
        self.kept |= results
        self.run.progress.strategy = StrategyState.of(self.kept)
        self.run.checkpoint()
