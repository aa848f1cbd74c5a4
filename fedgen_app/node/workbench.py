"""Training and scoring for a node's clients."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from flwr.app import MetricRecord, RecordDict
from numpy.typing import NDArray

from fedgen_app.config.settings import Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.table import Split
from fedgen_app.errors import FedGenError
from fedgen_app.models.state import ModelState
from fedgen_app.network import initial_network
from fedgen_app.node.encoded import EncodedRows
from fedgen_app.node.recipe import read_recipe
from fedgen_app.node.store import Encoded
from fedgen_app.seeds import derive_seed
from fedgen_app.training.adaptation import freeze_body
from fedgen_app.training.batches import Rows
from fedgen_app.training.devices import choose_device, make_repeatable
from fedgen_app.training.metrics import Tally, accuracy, decide
from fedgen_app.training.scoring import Score, Scorer
from fedgen_app.training.trainer import Learner, Trainer
from fedgen_app.transport.contents import (
    BUFFERS,
    METRICS,
    ROUND,
    ROW_COUNT,
    TALLY,
    THRESHOLD,
    from_record,
    to_record,
)
from fedgen_app.transport.jobs import Job
from fedgen_app.transport.personal import Method


class Workbench:
    def __init__(
        self, settings: Settings, schema: Schema, encode: Callable[[str, Split], Encoded], room: int
    ) -> None:
        self._settings = settings
        self._schema = schema
        self._device = choose_device(settings.device)
        make_repeatable(self._device)
        self._network = initial_network(settings.model, schema, settings.seed).to(self._device)
        self._feature_of = torch.tensor(schema.feature_of, device=self._device)
        self._trainer = Trainer(self._network, self._feature_of)
        self._rows = EncodedRows(schema, encode, self._device, room)

    def train(self, job: Job) -> list[RecordDict]:
        record_name, start = _read_model(job.content)
        records = job.content.config_records.values()
        config: dict[str, Any] = {key: value for each in records for key, value in each.items()}
        recipe = read_recipe(self._settings.training, config, self._network, self._schema)
        learners = [
            Learner(
                self._rows.of(client, "train"),
                derive_seed(self._settings.seed, "train", config[ROUND], client),
            )
            for client in job.clients
        ]
        results = self._trainer.train(start, learners, recipe)
        return [
            RecordDict(
                {
                    record_name: to_record(result.state.learned),
                    BUFFERS: to_record(result.state.buffers),
                    METRICS: MetricRecord({ROW_COUNT: len(learner.rows), "loss": result.loss}),
                }
            )
            for learner, result in zip(learners, results, strict=True)
        ]

    def adapt(
        self, start: ModelState, states: Mapping[str, ModelState], method: Method, number: int
    ) -> dict[str, ModelState]:
        """Each client goes on from its own state. There is no mask rule, so masks stay fixed."""
        trainer = self._trainer
        if method.head_only:
            inputs = torch.zeros(2, *self._schema.row_shape, device=self._device)
            trainer = Trainer(freeze_body(deepcopy(self._network), inputs), self._feature_of)
        recipe = read_recipe(self._settings.training, method.training, self._network, self._schema)
        learners = [
            Learner(
                self._rows.of(client, "train"),
                derive_seed(self._settings.seed, "adapt", number, client),
                state,
            )
            for client, state in states.items()
        ]
        results = trainer.train(start, learners, recipe)
        return {client: result.state for client, result in zip(states, results, strict=True)}

    def accuracies(
        self,
        state: ModelState,
        clients: Sequence[str],
        split: Split,
        threshold: float | None,
        balanced: bool,
    ) -> list[float]:
        scorer, scores = Scorer(self._network, self._feature_of, state), []
        for rows in (self._rows.of(client, split) for client in clients):
            picks = decide(_logits(scorer, rows), self._schema.positive, threshold)
            scores.append(accuracy(rows.labels.cpu().numpy(), picks, balanced))
        return scores

    def score(self, job: Job) -> list[RecordDict]:
        scorer = Scorer(self._network, self._feature_of, _read_model(job.content)[1])
        replies = []
        for rows in (self._rows.of(client, "validation") for client in job.clients):
            score = Score.of(scorer.logits(rows.inputs), rows.labels)
            replies.append(
                RecordDict({METRICS: MetricRecord({ROW_COUNT: len(rows), **vars(score)})})
            )
        return replies

    def tally(self, job: Job, split: Split) -> list[RecordDict]:
        scorer = Scorer(self._network, self._feature_of, _read_model(job.content)[1])
        threshold: Any = job.content[THRESHOLD][THRESHOLD] if THRESHOLD in job.content else None
        replies = []
        for rows in (self._rows.of(client, split) for client in job.clients):
            logits = _logits(scorer, rows)
            picks = decide(logits, self._schema.positive, threshold)
            tally = Tally.of(logits, rows.labels.cpu().numpy(), picks)
            replies.append(RecordDict({TALLY: to_record(vars(tally))}))
        return replies


def _logits(scorer: Scorer, rows: Rows) -> NDArray[np.float32]:
    logits = scorer.logits(rows.inputs).cpu().numpy()
    if not np.isfinite(logits).all():
        raise FedGenError("its scores are not finite; try a lower learning-rate")
    return logits


def _read_model(content: RecordDict) -> tuple[str, ModelState]:
    """The model, and the name that the strategy gave its record."""
    arrays = {name: from_record(record) for name, record in content.array_records.items()}
    buffers = arrays.pop(BUFFERS)
    if len(arrays) != 1:
        raise FedGenError(f"the strategy sent {len(arrays)} ArrayRecords; send just the model's")
    name, learned = arrays.popitem()
    return name, ModelState.from_learned(learned, buffers)
