"""Training and scoring for a node's clients, with their encoded rows kept on the device."""

from typing import Any

import torch
from flwr.app import MetricRecord, RecordDict

from fedgen_app.config.settings import Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.sites import Sites
from fedgen_app.datasets.table import Split
from fedgen_app.errors import FedGenError
from fedgen_app.models.state import ModelState
from fedgen_app.network import initial_network
from fedgen_app.node.recipe import read_recipe
from fedgen_app.seeds import derive_seed
from fedgen_app.training.batches import Rows
from fedgen_app.training.devices import choose_device, make_repeatable
from fedgen_app.training.scoring import Scorer
from fedgen_app.training.trainer import Learner, Trainer
from fedgen_app.transport.contents import (
    BUFFERS,
    METRICS,
    ROUND,
    ROW_COUNT,
    from_record,
    to_record,
)
from fedgen_app.transport.jobs import Job


class Workbench:
    def __init__(self, settings: Settings, schema: Schema, sites: Sites) -> None:
        self._settings = settings
        self._schema = schema
        self._sites = sites
        self._device = choose_device(settings.device)
        make_repeatable(self._device)
        self._network = initial_network(settings.model, schema, settings.seed).to(self._device)
        self._feature_of = torch.tensor(schema.feature_of, device=self._device)
        self._trainer = Trainer(self._network, self._feature_of)
        self._encoded: dict[tuple[str, Split], Rows] = {}

    def train(self, job: Job) -> list[RecordDict]:
        record_name, start = _read_model(job.content)
        records = job.content.config_records.values()
        config: dict[str, Any] = {key: value for each in records for key, value in each.items()}
        recipe = read_recipe(self._settings.training, config, self._network, len(self._feature_of))
        learners = [
            Learner(
                self._rows(client, "train"),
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

    def score(self, job: Job, split: Split) -> list[RecordDict]:
        scorer = Scorer(self._network, self._feature_of, _read_model(job.content)[1])
        return [
            RecordDict({METRICS: MetricRecord({ROW_COUNT: len(rows), **vars(scorer.score(rows))})})
            for rows in (self._rows(client, split) for client in job.clients)
        ]

    def _rows(self, client: str, split: Split) -> Rows:
        if (client, split) not in self._encoded:
            table = self._sites.tables(client)[split]
            if not len(table):
                raise FedGenError(f"it has no {split} rows")
            self._encoded[client, split] = Rows(
                torch.from_numpy(self._schema.encode(table.columns)).to(self._device),
                torch.from_numpy(self._schema.encode_labels(table.labels)).to(self._device),
            )
        return self._encoded[client, split]


def _read_model(content: RecordDict) -> tuple[str, ModelState]:
    """The model, and the name that the strategy gave its record."""
    arrays = {name: from_record(record) for name, record in content.array_records.items()}
    buffers = arrays.pop(BUFFERS)
    if len(arrays) != 1:
        raise FedGenError(f"the strategy sent {len(arrays)} ArrayRecords; send just the model's")
    name, learned = arrays.popitem()
    return name, ModelState.from_learned(learned, buffers)
