"""Training and scoring for a node's clients."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
import torch
from flwr.app import MetricRecord, RecordDict
from numpy.typing import NDArray

from fedgen_app.builders.network import initial_network
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.table import Split
from fedgen_app.models.state import ModelState
from fedgen_app.node.disk_cache import Encoded
from fedgen_app.node.encoded import EncodedRows
from fedgen_app.node.ray_worker import gpu_share
from fedgen_app.node.train_config import read_train_config
from fedgen_app.node.train_handler import TrainHandler
from fedgen_app.queries.personal import PersonalizationConfig
from fedgen_app.queries.records import (
    METRICS,
    ROW_COUNT,
    TALLY,
    THRESHOLD,
    model_in,
    to_record,
)
from fedgen_app.tasks.class_counts import ClassificationCounts, accuracies, predicted_classes
from fedgen_app.training.adaptation import freeze_body
from fedgen_app.training.batches import Indices
from fedgen_app.training.devices import choose_device, make_repeatable, room_for_rows
from fedgen_app.training.layers import Twin, stacked_twin
from fedgen_app.training.scoring import Scored, Scorer
from fedgen_app.training.stacking import Stacking, can_stack, is_chain
from fedgen_app.training.trainer import ClientJob, Trainer
from fedgen_app.transport.jobs import Job

Logits = tuple[NDArray[np.float32], Indices]  # one client's, with its labels


class ClientRuntime:
    def __init__(
        self,
        settings: Settings,
        schema: Schema,
        stacking: Stacking,
        encode: Callable[[str, Split], Encoded],
        room: int,
        everyone: Callable[[], list[str]],
    ) -> None:
        self._settings = settings
        self._schema = schema
        self._device = choose_device(settings.device)
        make_repeatable(self._device)
        self._network = initial_network(settings.model, schema, settings.seed).to(self._device)
        self._feature_of = torch.tensor(schema.feature_of, device=self._device)
        share = gpu_share()
        self._trainer = Trainer(self._network, self._feature_of, stacking, share)
        self._pooled = stacking != "lone"
        room = room_for_rows(self._device, room, share)
        self._rows = EncodedRows(schema, encode, self._device, room)
        self.train_handler = TrainHandler(settings, schema, self._trainer, self._rows, everyone)

    def adapt(
        self,
        start: ModelState,
        states: Mapping[str, ModelState],
        method: PersonalizationConfig,
        number: int,
    ) -> dict[str, ModelState]:
        """Each client goes on from its own state. There is no mask rule, so masks stay fixed."""
        trainer = self._trainer
        if method.head_only:
            inputs = torch.zeros(2, *self._schema.row_shape, device=self._device)
            head = freeze_body(deepcopy(self._network), inputs)
            # A network of one layer is all head.
            stacking = trainer.stacking if can_stack(head) else "lone"
            trainer = Trainer(head, self._feature_of, stacking, trainer.gpu_share)
        train_config = read_train_config(
            self._settings.training, method.training, self._network, self._schema
        )
        jobs = [
            ClientJob(
                self._rows.of(client, "train"),
                derive_seed(self._settings.seed, "adapt", number, client),
                state,
            )
            for client, state in states.items()
        ]
        results = dict(trainer.train(start, jobs, train_config))
        return {client: results[place].state for place, client in enumerate(states)}

    def accuracies(
        self,
        states: Sequence[ModelState],
        clients: Sequence[str],
        split: Split,
        threshold: float | None,
        balanced: bool,
    ) -> list[list[float]]:
        """By client, then by state. The states share their masks."""
        found = []
        for logits, labels in self._logits_of_several(states, clients, split):
            picks = predicted_classes(
                logits.reshape(-1, logits.shape[2]), self._schema.positive, threshold
            )
            found.append(accuracies(labels, picks.reshape(len(labels), -1), balanced))
        return found

    def score(self, job: Job) -> list[RecordDict]:
        pools = self._scored(self._scorer(model_in(job.content)[1]), job.clients, "validation")
        scores = [score for pool in pools for score in pool.scores()]
        counts = [len(self._rows.of(client, "validation")) for client in job.clients]
        return [
            RecordDict({METRICS: MetricRecord({ROW_COUNT: count, **vars(score)})})
            for count, score in zip(counts, scores, strict=True)
        ]

    def tally(self, job: Job, split: Split) -> list[RecordDict]:
        threshold: Any = job.content[THRESHOLD][THRESHOLD] if THRESHOLD in job.content else None
        scorer, replies = self._scorer(model_in(job.content)[1]), []
        for logits, labels in self._logits(scorer, job.clients, split):
            tally = ClassificationCounts.of(
                logits, labels, predicted_classes(logits, self._schema.positive, threshold)
            )
            replies.append(RecordDict({TALLY: to_record(vars(tally))}))
        return replies

    def _scorer(self, state: ModelState) -> Scorer:
        return Scorer.of(self._network, self._feature_of, state)

    def _scored(self, scorer: Scorer, clients: Sequence[str], split: Split) -> Iterator[Scored]:
        return scorer.score([self._rows.of(client, split) for client in clients], self._pooled)

    def _logits(self, scorer: Scorer, clients: Sequence[str], split: Split) -> Iterator[Logits]:
        for pool in self._scored(scorer, clients, split):
            if not np.isfinite(pool.logits).all():
                raise FedGenError("its scores are not finite; try a lower learning-rate")
            yield from pool.by_client()

    def _logits_of_several(
        self, states: Sequence[ModelState], clients: Sequence[str], split: Split
    ) -> Iterator[Logits]:
        if self._twin:
            scorer = Scorer.of_several(self._twin, self._feature_of, states)
            return self._logits(scorer, clients, split)
        by_state = [list(self._logits(self._scorer(each), clients, split)) for each in states]
        return (
            (np.stack([logits for logits, _ in own], axis=1), own[0][1])
            for own in zip(*by_state, strict=True)
        )

    @cached_property
    def _twin(self) -> Twin | None:
        """Only chains score more quickly as a stack."""
        is_stacked = self._pooled and is_chain(self._network)
        return stacked_twin(self._network) if is_stacked else None
