"""A node personalises with its own folder, its own key and its owner's terms.

All that must outlast a message is on disk, since a restarted SuperNode remembers nothing.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from filelock import FileLock
from flwr.app import Context

from fedgen_app.common.arrays import Array
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.metrics import metric_of
from fedgen_app.datasets.table import Split
from fedgen_app.models.state import ModelState
from fedgen_app.node.base import ClientRequest, Node
from fedgen_app.node.consent import Consent, is_simulated
from fedgen_app.privacy.sealing import Label, new_secret
from fedgen_app.queries.personal import MODEL, Enrollment, PersonalRequest, TestScores
from fedgen_app.results.folder import RunFolder, wrap_write_errors, write_atomic
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.tasks.classification import Classification
from fedgen_app.training.comparison import RowScores, brier_scores

Requests = list[ClientRequest[PersonalRequest]]
SCORE = np.dtype("<f8")  # of fixed width, so that a sealed review's length reveals nothing
DIGITS = 4  # of a Brier score in a review. With all of them, a crafted model could read off labels.


class PersonalizationContext:
    def __init__(self, node: Node, context: Context, requests: Requests) -> None:
        self.node, request = node, requests[0].request
        self.run_name, self.round = request.run, request.round
        self._task = task = node.schema.task
        self._by_brier = task.has_classes and request.method.metric == "brier"
        self.metric = metric_of("brier" if self._by_brier else task.score_name)
        rule = replace(request.method.rule, lower_is_better=self.metric.lower_is_better)
        self.method = request.method.model_copy(update={"rule": rule})
        self.consent, self.simulated = Consent.of(context), is_simulated(context)
        self.keyring = node.keyring(context)
        if not self.simulated:
            self.folder = RunFolder(self.consent.home / request.run)
        elif request.folder:
            self.folder = RunFolder(Path(request.folder))
        else:
            raise FedGenError(
                "its models are on real nodes, so continue there, with --deployment or: "
                "flwr run . CONNECTION --run-config \"resume='DIR'\""
            )
        self._secret_file = self.folder.personal_work / "node.key"
        self._start_file = self.folder.personal_work / "start.safetensors"

    def store_start(self, start: bytes) -> None:
        """Store the model and a key. A resumed run keeps its key, to read reviews in transit."""
        work = self.folder.personal_work
        with wrap_write_errors(work):
            work.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(work / "lock"):  # simulated nodes share the folder
            write_atomic(self._start_file, start)
            if not self._secret_file.exists():
                write_atomic(self._secret_file, new_secret())

    @cached_property
    def secret(self) -> bytes:
        return self._existing(self._secret_file).read_bytes()

    @cached_property
    def start(self) -> SavedModel:
        """Return the model to start from, with this node's paths to code and pretrained models."""
        sent, own = SavedModel.read(self._existing(self._start_file)), self.node.settings
        return replace(sent, settings=own.model, data=own.data)

    def model_label(self, author: str) -> Label:
        return "model", self.run_name, self.round, author

    def review_label(self, number: int, author: str, reviewer: str) -> Label:
        return "review", self.run_name, number, author, reviewer

    @cached_property
    def risk_shift(self) -> Array:
        """Return the shift of the logits that undoes class weights, unless calibration does."""
        task = self._task
        weights = task.class_weights(self.node.settings.training.class_weights)
        if weights and isinstance(task, Classification) and not task.decision_weights:
            return -np.log(weights)
        return np.zeros(task.outputs)

    def validate(self, states: list[ModelState], names: list[str]) -> Iterator[RowScores]:
        """Yield each client's scores of the states, by the metric that candidates compete on."""
        runtime, balanced = self.node.runtime, self.method.metric == "balanced-accuracy"
        found = runtime.outputs_of(states, names, "validation")
        for name, (outputs, targets) in zip(names, found, strict=True):
            scores = self._row_scores(outputs, targets, self._by_brier)
            strata = self._task.stratify(targets) if balanced else np.zeros(len(targets))
            yield RowScores(scores, strata, runtime.rows.of(name, "validation").clusters)

    def review(self, states: list[ModelState], names: list[str]) -> list[list[float]]:
        """Return the scores for an author, by reviewer and then by state."""
        means = [each.means for each in self.validate(states, names)]
        if not self._by_brier:
            return means
        return [[float(f"{score:.{DIGITS}g}") for score in own] for own in means]

    def test(self, state: ModelState, names: list[str]) -> list[TestScores]:
        """Return each client's score, and its metric for single sites if enough rows show it."""
        task, min_cell, found = self._task, self.node.min_cell, list[TestScores]()
        for outputs, targets in self.node.runtime.outputs_of([state], names, "test"):
            [score] = RowScores(self._row_scores(outputs, targets), np.zeros(len(targets))).means
            if task.site_metric_name == task.score_name:
                found.append((score, score))
            else:
                counts = task.counts(outputs[:, 0], targets, self.start.threshold)
                found.append((score, task.headline(counts, min_cell)))
        return found

    def _row_scores(self, outputs: Array, targets: Array, by_brier: bool = False) -> Array:
        rows, models = outputs.shape[:2]
        outputs, targets = outputs.reshape(rows * models, -1), targets.repeat(models, axis=0)
        if by_brier:
            return brier_scores(outputs + self.risk_shift, targets).reshape(rows, models)
        return self._task.row_scores(outputs, targets, self.start.threshold).reshape(rows, models)

    def refusal(self, client: str, split: Split) -> str | None:
        """Return why the client will not score another's model on these rows, or None."""
        rows, consent = self.node.row_counts(client)[split], self.consent
        if split == "test" and not consent.share_scores:
            return "its node does not share scores"
        if split == "test" and self.simulated and rows >= self.node.min_cell:
            return None
        if not consent.review or consent.max_reviews == 0:
            return "its node declines to review"
        minimum = max(self.method.min_rows, consent.review_min_rows, self.node.min_cell)
        return f"it has fewer than {minimum} {split} rows" if rows < minimum else None

    def _existing(self, file: Path) -> Path:
        if not file.exists():
            raise FedGenError("its node has lost its folder for this run; keep its personal-dir")
        return file


def enrol(node: Node, context: Context, requests: Requests) -> Iterator[Enrollment]:
    """Store the model to start from, and reply with the node's key and each client's terms."""
    run = PersonalizationContext(node, context, requests)
    run.store_start(requests[0].request.payloads[MODEL])
    signed = run.keyring.signed(run.secret)
    for client, _ in requests:
        yield Enrollment(
            key=signed.key,
            signed=signed,
            node=context.node_id,
            simulated=run.simulated,
            declines=run.refusal(client, "validation"),
            capacity=run.consent.max_reviews,
            can_validate=node.row_counts(client)["validation"] > 0,
            tests=not run.refusal(client, "test"),
            has_model=run.folder.personal_model(client).exists(),
        )
