"""The runtime trains and scores a node's clients."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
import torch

from fedgen_app.builders.network import initial_network, recipe_for
from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.determinism import make_deterministic
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.table import Split
from fedgen_app.models.state import ModelState
from fedgen_app.models.wide_deep import WideDeep
from fedgen_app.node.encoded import EncodedRows, Encoder
from fedgen_app.node.ray_worker import gpu_share
from fedgen_app.node.train_config import read_train_config
from fedgen_app.tasks.base import RowInfo
from fedgen_app.training.adaptation import freeze_body
from fedgen_app.training.batches import Rows
from fedgen_app.training.devices import choose_device, row_capacity
from fedgen_app.training.layers import StackedFn, stacked_forward
from fedgen_app.training.regression_sums import RegressionSums
from fedgen_app.training.scoring import PoolOutputs, Scorer
from fedgen_app.training.stacking import Stacking, can_stack, is_chain
from fedgen_app.training.trainer import ClientJob, TrainConfig, Trainer

Outputs = Iterator[tuple[Array, Array]]  # for each client, with its targets
States = dict[str, ModelState]  # by client


class ClientRuntime:
    def __init__(
        self, settings: Settings, schema: Schema, stacking: Stacking, encode: Encoder, room: int
    ) -> None:
        self._settings, self._schema = settings, schema
        self.recipe = recipe_for(settings, schema)
        self.device = choose_device(settings.device)
        make_deterministic(self.device)
        self._network = initial_network(settings.model, schema, settings.seed).to(self.device)
        self._feature_of = torch.tensor(schema.feature_of, device=self.device)
        share = gpu_share()
        self.trainer = Trainer(self._network, self._feature_of, stacking, share)
        self._pooled = stacking != "lone"
        room = row_capacity(self.device, room, share)
        self.rows = EncodedRows(schema, encode, self.device, room)

    def train_config(self, config: Mapping[str, Any]) -> TrainConfig:
        return read_train_config(self.recipe.training, config, self._network, self._schema)

    def regression(self, masks: Array | None, offset: ModelState | None = None) -> RegressionSums:
        """Return the sums of the part of the network that is fitted exactly, under these masks."""
        network, task = self._network, self._schema.task
        gates = None if masks is None else torch.tensor(masks, device=self.device)[None]
        trained = Scorer.of(network, self._feature_of, offset) if offset else None
        masking = Scorer(network, self._feature_of, gates)

        def design(inputs: torch.Tensor) -> torch.Tensor:
            gated = masking.gated(inputs)
            columns = network.basis(gated) if isinstance(network, WideDeep) else gated
            return (
                columns if trained is None else torch.cat([columns, trained.logits(gated)], dim=1)
            )

        weights = task.class_weights(self.recipe.training.class_weights)
        return RegressionSums(task, design, weights, has_offset=trained is not None)

    def adapt(
        self,
        start: ModelState,
        states: States,
        rows: Mapping[str, Rows],
        config: TrainConfig,
        head_only: bool,
        number: int,
    ) -> States:
        """Train each client on from its own state. There is no mask rule, so masks stay fixed."""
        trainer = self.trainer
        if head_only:
            inputs = torch.zeros(2, *self._schema.row_shape, device=self.device)
            head = freeze_body(deepcopy(self._network), inputs)
            # A network of one layer is all head.
            stacking = trainer.stacking if can_stack(head) else "lone"
            trainer = Trainer(head, self._feature_of, stacking, trainer.gpu_share)
        jobs = [
            ClientJob(rows[name], derive_seed(self._settings.seed, "adapt", number, name), state)
            for name, state in states.items()
        ]
        results = dict(trainer.train(start, jobs, config))
        return {client: results[index].state for index, client in enumerate(states)}

    def score(self, state: ModelState, clients: list[str], split: Split) -> Iterator[PoolOutputs]:
        return self._score(Scorer.of(self._network, self._feature_of, state), clients, split)

    def outputs(self, state: ModelState, clients: list[str], split: Split) -> Outputs:
        return _by_client(self.score(state, clients, split))

    def counts(
        self, state: ModelState, clients: list[str], split: Split, threshold: float | None = None
    ) -> Iterator[Arrays]:
        for client, scored in zip(clients, self.outputs(state, clients, split), strict=True):
            rows = self.rows.of(client, split)
            info = RowInfo(rows.clusters, rows.naive, rows.people, self._settings.data.min_count)
            yield self._schema.task.counts(*scored, threshold, info)

    def reply_rows(self, rows: Rows) -> int:
        """Return the count by which a reply is averaged: its rows, or fewer if they weigh less."""
        if rows.weights is None or not self._schema.weights:
            return len(rows)
        mean, highest = self._schema.weights
        return min(max(round(float(rows.weights.sum()) * mean / highest), 1), len(rows))

    def _score(self, scorer: Scorer, clients: list[str], split: Split) -> Iterator[PoolOutputs]:
        return scorer.score([self.rows.of(client, split) for client in clients], self._pooled)

    def outputs_of(self, states: list[ModelState], clients: list[str], split: Split) -> Outputs:
        """Return outputs as `[rows, states, outputs]`. The states share their masks."""
        if self._twin:
            scorer = Scorer.of_stack(self._twin, self._feature_of, states)
            return _by_client(self._score(scorer, clients, split))
        by_state = [list(self.outputs(each, clients, split)) for each in states]
        return (
            (np.stack([outputs for outputs, _ in own], axis=1), own[0][1])
            for own in zip(*by_state, strict=True)
        )

    @cached_property
    def _twin(self) -> StackedFn | None:
        """Return the stacked network, but only for a chain, which alone scores faster so."""
        is_stacked = self._pooled and is_chain(self._network)
        return stacked_forward(self._network) if is_stacked else None


def _by_client(pools: Iterator[PoolOutputs]) -> Outputs:
    for pool in pools:
        if not np.isfinite(pool.logits).all():
            raise FedGenError("its scores are not finite; try a lower learning-rate")
        yield from pool.by_client()
