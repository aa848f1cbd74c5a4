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

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.metrics import metric_of
from fedgen_app.datasets.table import Split
from fedgen_app.models.state import ModelState
from fedgen_app.node.base import ClientRequest, Node
from fedgen_app.node.consent import Consent, is_simulated
from fedgen_app.privacy.sealing import Label, new_secret
from fedgen_app.queries.personal import MODEL, Enrollment, PersonalRequest
from fedgen_app.results.folder import RunFolder, wrap_write_errors, write_atomic
from fedgen_app.results.saved_model import SavedModel

Requests = list[ClientRequest[PersonalRequest]]
SCORE = np.dtype("<f8")  # of fixed width, so that a sealed review's length reveals nothing


class PersonalizationContext:
    def __init__(self, node: Node, context: Context, requests: Requests) -> None:
        self.node, request = node, requests[0].request
        self.run_name, self.round = request.run, request.round
        self.metric = metric_of(node.schema.task.score_name)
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

    def score(self, states: list[ModelState], names: list[str], split: Split) -> list[list[float]]:
        """Return the scores by client, then by state. Test scores are never balanced."""
        balanced = split == "validation" and self.method.metric == "balanced-accuracy"
        return self.node.runtime.mean_scores(states, names, split, self.start.threshold, balanced)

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
