"""Train clients with the strategy's config, and return their weights and requested gradients."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import torch
from flwr.app import Context, MetricRecord, RecordDict

from fedgen_app.common.seeds import derive_seed
from fedgen_app.models.state import weights_of
from fedgen_app.node.base import Node, Requests, by_request
from fedgen_app.node.train_config import head_terms
from fedgen_app.queries import records
from fedgen_app.queries.records import from_record, to_record, views_of
from fedgen_app.training.batches import concat_rows
from fedgen_app.training.full_batch import loss_and_gradient
from fedgen_app.training.head import Head
from fedgen_app.training.scoring import Scorer
from fedgen_app.training.stacking import Stacking
from fedgen_app.training.trainer import ClientJob, TrainConfig, Trainer, TrainResult


def train(node: Node, _: Context, requests: Requests[RecordDict]) -> Iterator[RecordDict]:
    """Train together the clients of requests that differ only in their model, as folds' do."""
    handlers = [TrainHandler(node, *each) for each in by_request(requests)]
    for _key, group in groupby(handlers, key=lambda each: each.stack_key):
        alike = list(group)
        first, jobs = alike[0], [job for each in alike for job in each.jobs()]
        replies = [(each, reply) for each in alike for reply in each.begin_replies()]
        for index, result in first.run(jobs):
            handler, reply = replies[index]
            handler.finish_reply(reply, result)
        yield from (reply for _, reply in replies)


class TrainHandler:
    """A handler serves the clients that share one request."""

    def __init__(self, node: Node, request: RecordDict, clients: list[str]) -> None:
        self.node, self.clients, self.trainer = node, clients, node.runtime.trainer
        self.model_record, self.start = records.model_in(request)
        self.config, arrays = records.config_in(request), records.arrays_in(request)
        self.held_out = self.config.pop(records.HELD_OUT, [])
        self.auxiliary = {n: from_record(arrays[n]) for n in records.AUXILIARY if n in arrays}
        self.extra_weights = self.auxiliary.get(records.EXTRA_WEIGHTS, {})
        self.squares = views_of(arrays[records.SQUARES]) if records.SQUARES in arrays else {}
        self.train_config = node.runtime.train_config(self.config)
        self.rows = [node.runtime.rows.of(client, "train") for client in clients]

    @property
    def stack_key(self) -> object:
        """Return a value that is equal for the requests whose clients can share a stack."""
        is_special = self.config.keys() & {records.HEAD, records.POOL}
        return self if is_special else (self.config, self.start.masks is None)

    def jobs(self) -> list[ClientJob]:
        """Return a job for each client or, if the strategy pools the rows, one for them all."""
        node, seed, number = self.node, self.node.settings.seed, self.config[records.ROUND]
        start = replace(self.start, weights=self.start.weights | self.extra_weights)
        squares = self.squares if any(map(np.any, self.squares.values())) else None
        job = partial(ClientJob, start=start, squares=squares)
        if self.config.get(records.POOL):
            parts = [node.runtime.rows.of(client, "train") for client in self._pooled_clients()]
            return [job(concat_rows(parts), derive_seed(seed, "pool", number))]
        seeds = [derive_seed(seed, "train", number, client) for client in self.clients]
        return list(map(job, self.rows, seeds))

    def run(self, jobs: list[ClientJob]) -> Iterator[tuple[int, TrainResult]]:
        """Yield each client's index with its result."""
        trainer, config = self._with_head_terms()
        if not self.config.get(records.POOL):
            return trainer.train(self.start, jobs, config)
        if steps := config.work.steps:  # as many as all the clients would have taken
            work = replace(config.work, steps=steps * len(self._pooled_clients()))
            config = replace(config, work=work)
        [(_, result)] = trainer.train(self.start, jobs, config)
        return enumerate([result] * len(self.clients))

    def begin_replies(self) -> list[RecordDict]:
        counts = [
            MetricRecord({records.ROW_COUNT: self.node.runtime.reply_rows(rows)})
            for rows in self.rows
        ]
        replies = [RecordDict({records.METRICS: each}) for each in counts]
        self._probe_start(replies)
        return replies

    def finish_reply(self, reply: RecordDict, result: TrainResult) -> None:
        learned = dict(result.state.learned)
        if extra := {name: learned.pop(name) for name in self.extra_weights}:
            reply[records.EXTRA_WEIGHTS] = to_record(extra)
        if self.squares:
            squares = result.squares or self.squares  # a strategy may choose another optimiser
            reply[records.SQUARES] = to_record({name: squares[name] for name in self.squares})
        reply[self.model_record] = to_record(learned)
        reply[records.BUFFERS] = to_record(result.state.buffers)
        records.metrics_in(reply)["loss"] = result.loss

    def _pooled_clients(self) -> list[str]:
        return [each for each in self.node.pooled_clients() if each not in self.held_out]

    def _probe_start(self, replies: list[RecordDict]) -> None:
        """Add any requested loss and gradients, at the model as it arrived."""
        asked = {name: self.auxiliary[name] for name in records.GRADIENTS if name in self.auxiliary}
        reports_loss, network = self.config.get(records.REPORT_LOSS), self.trainer.network
        if not (asked or reports_loss):
            return
        scorer = Scorer.of(network, self.trainer.feature_of, self.start)
        weights = weights_of(network)
        wanted = {name: weights[name] for names in asked.values() for name in names}
        for rows, reply in zip(self.rows, replies, strict=True):
            loss, gradient = loss_and_gradient(scorer, rows, self.train_config, wanted)
            for record, names in asked.items():
                reply[record] = to_record({name: gradient[name] for name in names})
            if reports_loss:
                records.metrics_in(reply)[records.START_LOSS] = loss

    def _with_head_terms(self) -> tuple[Trainer, TrainConfig]:
        """Return the trainer and its config, with any loss terms that read the network's head."""
        base, train_config = self.trainer, self.train_config
        if records.HEAD not in self.config:
            return base, train_config
        row, target = self.rows[0].inputs[:1], self.auxiliary.get(records.HEAD_GRADIENT, {})
        head = Head(base.network, self.config[records.HEAD], self.extra_weights, row)
        terms = head_terms(self.config, head, {n: torch.tensor(target[n]).to(row) for n in target})
        stacking: Stacking = "lone" if base.stacking == "lone" else "batched"
        trainer = Trainer(head.network, base.feature_of, stacking, base.gpu_share)
        return trainer, replace(train_config, terms=[*train_config.terms, *terms])
