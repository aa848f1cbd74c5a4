"""Training clients with the strategy's config, and returning weights and requested gradients."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from flwr.app import Context, MetricRecord, RecordDict

from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.state import Arrays, ModelState, weights_of
from fedgen_app.node.encoded import EncodedRows
from fedgen_app.node.requests import ClientRequest, by_request
from fedgen_app.node.simulated import SimulatedNode
from fedgen_app.node.train_config import head_terms, read_train_config
from fedgen_app.queries import records as contents
from fedgen_app.queries.records import config_in, from_record, model_in, to_record
from fedgen_app.training.batches import Rows, joined
from fedgen_app.training.head import Head
from fedgen_app.training.probe import probe
from fedgen_app.training.scoring import Scorer
from fedgen_app.training.stacking import Stacking
from fedgen_app.training.trainer import ClientJob, TrainConfig, Trainer, TrainResult

Config = Mapping[str, Any]


def train(
    node: SimulatedNode, context: Context, requests: list[ClientRequest[RecordDict]]
) -> Iterator[RecordDict]:
    runtime = node.runtime
    handler = TrainHandler(node.settings, node.schema, runtime.trainer, runtime.rows, node.everyone)
    for request, clients in by_request(requests):
        yield from handler.train(request, clients)


@dataclass(frozen=True)
class TrainHandler:
    settings: Settings
    schema: Schema
    trainer: Trainer
    rows: EncodedRows
    everyone: Callable[[], list[str]]  # all the training clients, where the node can read them

    def train(self, request: RecordDict, clients: list[str]) -> list[RecordDict]:
        (record_name, start), config = model_in(request), config_in(request)
        records = contents.arrays_in(request)
        beside = {name: from_record(records[name]) for name in contents.BESIDE if name in records}
        train_config = read_train_config(
            self.settings.training, config, self.trainer.network, self.schema
        )
        rows = [self.rows.of(client, "train") for client in clients]
        replies = [
            RecordDict({contents.METRICS: MetricRecord({contents.ROW_COUNT: len(each)})})
            for each in rows
        ]
        self._report(start, rows, train_config, config, beside, replies)

        extras = beside.get(contents.EXTRA_WEIGHTS, {})
        trainer, train_config = self._equipped(train_config, config, beside, rows[0])
        start = replace(start, weights=start.weights | extras)
        for place, result in self._results(trainer, start, clients, train_config, config):
            learned, reply = dict(result.state.learned), replies[place]
            if extras:
                reply[contents.EXTRA_WEIGHTS] = to_record({n: learned.pop(n) for n in extras})
            reply[record_name] = to_record(learned)
            reply[contents.BUFFERS] = to_record(result.state.buffers)
            contents.metrics_in(reply)["loss"] = result.loss
        return replies

    def _report(
        self,
        start: ModelState,
        clients: list[Rows],
        train_config: TrainConfig,
        config: Config,
        beside: Mapping[str, Arrays],
        replies: list[RecordDict],
    ) -> None:
        """Add whatever was asked about the model as it arrived."""
        asked = {name: beside[name] for name in contents.GRADIENTS if name in beside}
        if not (asked or config.get(contents.REPORT_LOSS)):
            return
        network = self.trainer.network
        scorer, weights = Scorer.of(network, self.trainer.feature_of, start), weights_of(network)
        wanted = {name: weights[name] for names in asked.values() for name in names}
        for rows, reply in zip(clients, replies, strict=True):
            loss, gradient = probe(scorer, rows, train_config, wanted)
            for record, names in asked.items():
                reply[record] = to_record({name: gradient[name] for name in names})
            if config.get(contents.REPORT_LOSS):
                contents.metrics_in(reply)[contents.START_LOSS] = loss

    def _equipped(
        self, train_config: TrainConfig, config: Config, beside: Mapping[str, Arrays], rows: Rows
    ) -> tuple[Trainer, TrainConfig]:
        """With the terms that look at the network's head, if there are any."""
        usual = self.trainer
        if contents.HEAD not in config:
            return usual, train_config
        row, extras = rows.inputs[:1], beside.get(contents.EXTRA_WEIGHTS, {})
        head = Head(usual.network, config[contents.HEAD], extras, row)
        target = beside.get(contents.HEAD_GRADIENT, {})
        terms = head_terms(config, head, {n: torch.tensor(target[n]).to(row) for n in target})
        stacking: Stacking = "lone" if usual.stacking == "lone" else "batched"
        trainer = Trainer(head.network, usual.feature_of, stacking, usual.gpu_share)
        return trainer, replace(train_config, terms=[*train_config.terms, *terms])

    def _results(
        self,
        trainer: Trainer,
        start: ModelState,
        clients: Sequence[str],
        train_config: TrainConfig,
        config: Config,
    ) -> Iterator[tuple[int, TrainResult]]:
        seed, number = self.settings.seed, config[contents.ROUND]
        if not config.get(contents.POOL):
            jobs = [
                ClientJob(self.rows.of(client, "train"), derive_seed(seed, "train", number, client))
                for client in clients
            ]
            return trainer.train(start, jobs, train_config)
        parts = [self.rows.of(client, "train") for client in self.everyone()]
        if steps := train_config.work.steps:  # as many as all the clients would have taken
            train_config = replace(
                train_config, work=replace(train_config.work, steps=steps * len(parts))
            )
        job = ClientJob(joined(parts), derive_seed(seed, "pool", number))
        [(_, result)] = trainer.train(start, [job], train_config)
        return enumerate([result] * len(clients))
