"""The round loop samples, waits and validates, so a strategy need only implement its method."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp.strategy import Strategy

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.settings import Settings
from fedgen_app.models.state import ModelState
from fedgen_app.queries.records import BUFFERS, GRADIENT, THRESHOLD, arrays_in, record_in, views_of
from fedgen_app.queries.training import COUNT_VALIDATION, TEST, TRAIN, VALIDATE
from fedgen_app.server.strategy_runner import ModelPayload, StrategyRunner
from fedgen_app.strategies.averaging import combine_buffers, dissimilarity, row_counts
from fedgen_app.strategies.robust import clip_reply, robust_mean
from fedgen_app.tasks.base import Metrics, Task
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.exchange import Batch, Replies, ask, exchange


@dataclass(frozen=True)
class RoundResult:
    state: ModelState
    train: Metrics
    validation_before: Metrics  # of the model that the round began with
    trained: list[str]
    left_out: dict[str, str]
    clipped: list[str]


class RoundLoop:
    def __init__(
        self, grid: ClientGrid, strategy: Strategy, settings: Settings, task: Task, features: int
    ) -> None:
        self._grid, self._task = grid, task
        self._strategy = StrategyRunner(grid, strategy, settings, features)
        self._settings, self._federation = settings, settings.federation

    def run_round(self, number: int, state: ModelState) -> RoundResult:
        """Train round `number` and validate the round before it, in one exchange."""
        chosen, payload = self._sample(number), ModelPayload.of(number, state)
        validate = self._validation_batch(number - 1, payload, chosen if number > 1 else [])
        if self._settings.track.dissimilarity:
            payload = payload.with_gradient_request(state)
        train = self._strategy.configure_train(number, payload, chosen)
        needed = self._federation.quorum_size(len(train)) if train else 0
        batch = Batch(TRAIN, train, [message.content for message in train])
        validated, trained = exchange(self._grid, validate, batch, needed=needed)
        trained.require(needed, f"finished round {number}")
        validation = self._strategy.aggregate_evaluate(number - 1, validated.messages)
        sent = {request.metadata.message_id: request for request in train}
        updates = [(reply, sent[reply.metadata.reply_to_message_id]) for reply in trained.messages]
        for reply, request in updates:
            _restore_order(reply.content, request.content)
        tracked = self._dissimilarity(trained.messages)
        clipped = self._names(self._clip(updates))
        new_state, metrics = self._aggregate(number, state, trained.messages)
        used = [] if new_state is state else self._names(trained.messages)
        left_out = validated.left_out | trained.left_out
        return RoundResult(new_state, metrics | tracked, validation, used, left_out, clipped)

    def count_validation(self, number: int, state: ModelState) -> list[Arrays]:
        """Return the task's counts over each training site's validation rows."""
        names = self._with_rows("validation", self._grid.training.values())
        requests = dict.fromkeys(names.values(), ModelPayload.of(number, state).content())
        replies = ask(self._grid, COUNT_VALIDATION, requests, task=self._task)
        if replies.missing or (names and self._federation.quorum):
            replies.require(
                self._federation.quorum_size(len(names)), "gave scores for the threshold"
            )
        return list(replies.by_client.values())

    def evaluate_final(
        self, number: int, state: ModelState, threshold: float | None
    ) -> tuple[Metrics, Replies[Arrays]]:
        """Validate the final model, which no later round can do, and test it."""
        payload = ModelPayload.of(number, state)
        validate = self._validation_batch(number, payload, self._grid.training.values())
        validated, tested = exchange(self._grid, validate, self._test_batch(payload, threshold))
        return self._strategy.aggregate_evaluate(number, validated.messages), tested

    def test(self, number: int, state: ModelState) -> Replies[Arrays]:
        """Test a model that is not the last, and so has no threshold yet."""
        return exchange(self._grid, self._test_batch(ModelPayload.of(number, state), None))[0]

    def _validation_batch(self, number: int, payload: ModelPayload, nodes: Iterable[int]) -> Batch:
        validators = list(self._with_rows("validation", nodes))
        messages = self._strategy.configure_evaluate(number, payload, validators)
        return Batch(VALIDATE, messages, [each.content for each in messages], {"task": self._task})

    def _test_batch(self, payload: ModelPayload, threshold: float | None) -> Batch:
        """Ask every client. No strategy sees the replies."""
        content = payload.content()
        if threshold is not None:
            content[THRESHOLD] = ConfigRecord({THRESHOLD: threshold})
        names = self._with_rows("test", self._grid.clients).values()
        return Batch.of(self._grid, TEST, dict.fromkeys(names, content), task=self._task)

    def _with_rows(self, split: str, nodes: Iterable[int]) -> dict[int, str]:
        clients = self._grid.clients
        return {node: clients[node].name for node in nodes if clients[node].may_have(split)}

    def _sample(self, number: int) -> list[int]:
        share, nodes = self._federation.participation, list(self._grid.training.values())
        generator = np.random.default_rng(derive_seed(self._settings.seed, "sample", number))
        # An absent client is chosen only when too few others are there.
        shuffled = generator.permutation(len(nodes))
        order = sorted(shuffled, key=lambda index: bool(self._grid.absence_reason(nodes[index])))
        return [nodes[index] for index in sorted(order[: max(1, round(share * len(nodes)))])]

    def _names(self, replies: list[Message]) -> list[str]:
        return [self._grid.clients[reply.metadata.src_node_id].name for reply in replies]

    def _clip(self, updates: list[tuple[Message, Message]]) -> list[Message]:
        """Clip each reply's update against its request, and return the replies that changed."""
        if (limit := self._settings.aggregation.clip_norm) is None:
            return []
        return [reply for reply, request in updates if clip_reply(reply, request, limit)]

    def _dissimilarity(self, replies: list[Message]) -> Metrics:
        if not (replies and self._settings.track.dissimilarity):
            return {}
        gradients = [views_of(cast(ArrayRecord, reply.content.pop(GRADIENT))) for reply in replies]
        return {"dissimilarity": dissimilarity(gradients, row_counts(replies))}

    def _aggregate(
        self, number: int, state: ModelState, replies: list[Message]
    ) -> tuple[ModelState, Metrics]:
        if not replies:
            return state, {}
        # Buffers bypass the strategy: a server optimiser would push variances below zero.
        buffers = [views_of(cast(ArrayRecord, reply.content.pop(BUFFERS))) for reply in replies]
        if (aggregation := self._settings.aggregation).method == "mean":
            combined = combine_buffers(buffers, row_counts(replies))
        else:
            combined = robust_mean(buffers, aggregation)
        return self._strategy.aggregate_train(number, state, replies, combined)


def _restore_order(reply: RecordDict, request: RecordDict) -> None:
    """Order the arrays as they were sent, since some Flower strategies pair them by position."""
    for name, sent in arrays_in(request).items():
        if list(returned := record_in(reply, name, ArrayRecord)) != list(sent):
            reply[name] = ArrayRecord({key: returned[key] for key in sent})
