"""The round loop samples, waits and validates, so a strategy need only implement its method."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp.strategy import Strategy

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.recipe import Recipe, limits_influence
from fedgen_app.config.settings import AggregationSettings, Settings
from fedgen_app.models.state import ModelState
from fedgen_app.queries.records import (
    BUFFERS,
    GRADIENT,
    HELD_OUT,
    ROW_COUNT,
    SQUARES,
    THRESHOLD,
    arrays_in,
    metrics_in,
    record_in,
    to_record,
    views_of,
)
from fedgen_app.queries.training import (
    COUNT_HELD_OUT,
    COUNT_VALIDATION,
    TEST,
    TEST_LOCAL,
    TEST_TOGETHER,
    TRAIN,
    VALIDATE,
)
from fedgen_app.results.best import SiteLosses
from fedgen_app.server.protection import deal_cohorts
from fedgen_app.server.strategy_runner import ModelPayload, StrategyRunner
from fedgen_app.strategies.averaging import (
    average_arrays,
    combine_buffers,
    dissimilarity,
    row_counts,
)
from fedgen_app.strategies.robust import clip_reply, robust_mean
from fedgen_app.tasks.base import Metrics, Task
from fedgen_app.training.momentum import ServerState
from fedgen_app.transport.exchange import Batch, Replies, ask, exchange
from fedgen_app.transport.lockstep import SharedGrid

MIN_VALIDATORS = 100  # if rounds are compared, and only a sample of the clients trains


@dataclass(frozen=True)
class Validation:
    metrics: Metrics
    by_site: SiteLosses


@dataclass(frozen=True)
class RoundResult:
    state: ModelState
    train: Metrics
    validation_before: Validation  # of the round before
    trained: list[str]
    left_out: dict[str, str]
    clipped: list[str]


@dataclass(frozen=True)
class Tested:
    alone: Replies[Arrays]
    together: Replies[Arrays]  # of the sites that may not show their own scores


class RoundLoop:
    def __init__(
        self,
        grid: SharedGrid,
        strategy: Strategy,
        settings: Settings,
        recipe: Recipe,
        task: Task,
        features: int,
    ) -> None:
        self._grid, self._recipe, self._task = grid, recipe, task
        self._strategy = StrategyRunner(grid, strategy, settings, features)
        self._settings, self._federation = settings, grid.federation

    def run_round(self, number: int, state: ModelState, server: ServerState) -> RoundResult:
        """Train round `number` and validate the round before it, in one exchange."""
        chosen, payload = self._sample(number), ModelPayload.of(number, state)
        validators = self._validators(chosen) if number > 1 or self._recipe.exact_start else []
        smoothed = ModelPayload.of(number, server.smoothed(state)) if server.average else payload
        validate = self._validation_batch(number - 1, smoothed, validators)
        if self._recipe.training.optimizer == "rmsprop":
            payload = payload.with_record(SQUARES, to_record(server.squares or _zeros(state)))
        if held_out := sorted(self._grid.held_out):
            payload = payload.with_record(HELD_OUT, ConfigRecord({HELD_OUT: held_out}))
        if self._settings.track.dissimilarity:
            payload = payload.with_record(GRADIENT, to_record(_zeros(state)))
        train = self._strategy.configure_train(number, payload, chosen)
        needed = self._federation.quorum_size(len(train)) if train else 0
        batch = Batch(TRAIN, train, [message.content for message in train])
        validated, trained = exchange(self._grid, validate, batch, needed=needed)
        trained.require(needed, f"finished round {number}")
        validation = self._validation(number - 1, validated)
        sent = {request.metadata.message_id: request for request in train}
        updates = [(reply, sent[reply.metadata.reply_to_message_id]) for reply in trained.messages]
        for reply, request in updates:
            _restore_order(reply.content, request.content)
        tracked = self._dissimilarity(trained.messages)
        squares = self._squares(trained.messages)
        clipped = self._names(self._clip(updates))
        new_state, metrics = self._aggregate(number, state, trained.messages)
        used = [] if new_state is state else self._names(trained.messages)
        if used:
            server.squares = squares
            new_state = server.advance(
                state, new_state, self._recipe.momentum, self._recipe.smoothing
            )
        left_out = validated.left_out | trained.left_out
        return RoundResult(new_state, metrics | tracked, validation, used, left_out, clipped)

    def count_validation(self, number: int, state: ModelState) -> list[Arrays]:
        """Return the task's counts over each training site's validation rows."""
        names = self._with_rows("validation", self._grid.training.values())
        requests = dict.fromkeys(names.values(), ModelPayload.of(number, state).content())
        replies = ask(self._grid, COUNT_VALIDATION, requests, task=self._task)
        if replies.missing or (names and self._federation.quorum):
            replies.require(self._federation.quorum_size(len(names)), "gave validation scores")
        return list(replies.totals.values())

    def count_held_out(
        self, number: int, states: Sequence[ModelState], sites: Sequence[str]
    ) -> list[dict[str, Arrays]]:
        """Return each model's counts at those of a fold's sites that scored all the models."""
        requests = (
            dict.fromkeys(sites, ModelPayload.of(number, each).content()) for each in states
        )
        batches = [Batch.of(self._grid, COUNT_HELD_OUT, each, task=self._task) for each in requests]
        found = [each.by_client for each in exchange(self._grid, *batches)]
        scored = [name for name in sites if all(name in each for each in found)]
        return [{name: each[name] for name in scored} for each in found]

    def validate(self, number: int, state: ModelState) -> Validation:
        """Validate a model at all the training sites."""
        payload, nodes = ModelPayload.of(number, state), self._grid.training.values()
        [replies] = exchange(self._grid, self._validation_batch(number, payload, nodes))
        return self._validation(number, replies)

    def test(self, number: int, state: ModelState, threshold: float | None) -> Tested:
        """Ask every client. No strategy sees the replies."""
        grid, request = self._grid, test_request(number, state, threshold)
        names = self._with_rows("test", grid.clients).values()
        alone = ask(grid, TEST, dict.fromkeys(names, request), task=self._task)
        others = sorted(name for name in alone.withheld if name in grid.unseen or not grid.unseen)
        if not others:
            return Tested(alone, Replies())
        batch = Batch.of(grid, TEST_TOGETHER, dict.fromkeys(others, request), task=self._task)
        [together] = exchange(grid, replace(batch, cohorts=deal_cohorts(dict.fromkeys(others, 1))))
        return Tested(alone, together)

    def test_local(
        self, number: int, state: ModelState, threshold: float | None, sites: Sequence[str]
    ) -> Replies[Arrays]:
        """Have the sites each train alone, for at most `number` rounds, and test that model."""
        requests = dict.fromkeys(sites, test_request(number, state, threshold))
        return ask(self._grid, TEST_LOCAL, requests, task=self._task)

    def _validation(self, number: int, replies: Replies[RecordDict]) -> Validation:
        metrics: dict[str, Any] = {"\n".join(n): metrics_in(e) for n, e in replies.totals.items()}
        by_site = {name: (each[ROW_COUNT], each["loss"]) for name, each in metrics.items()}
        return Validation(self._strategy.aggregate_evaluate(number, replies.messages), by_site)

    def _validation_batch(self, number: int, payload: ModelPayload, nodes: Iterable[int]) -> Batch:
        validators = list(self._with_rows("validation", nodes))
        messages = self._strategy.configure_evaluate(number, payload, validators)
        return Batch(VALIDATE, messages, [each.content for each in messages], {"task": self._task})

    def _with_rows(self, split: str, nodes: Iterable[int]) -> dict[int, str]:
        clients = self._grid.clients
        return {node: clients[node].name for node in nodes if clients[node].may_have(split)}

    def _validators(self, chosen: list[int]) -> list[int]:
        """Return the same clients in every round, if the rounds' losses decide anything."""
        decides = self._settings.deliver == "best" or self._settings.patience
        return self._sample(0, MIN_VALIDATORS) if decides else chosen

    def _sample(self, number: int, at_least: int = 1) -> list[int]:
        share, nodes = self._federation.participation, list(self._grid.training.values())
        if self._grid.cohorts:
            at_least = max(
                at_least, *(self._grid.policy_of(n).min_sites for n in self._grid.training)
            )
        generator = np.random.default_rng(derive_seed(self._settings.seed, "sample", number))
        # An absent client is chosen only when too few others are there.
        shuffled = generator.permutation(len(nodes))
        order = sorted(shuffled, key=lambda index: bool(self._grid.absence_reason(nodes[index])))
        return [nodes[index] for index in sorted(order[: max(at_least, round(share * len(nodes)))])]

    def _names(self, replies: list[Message]) -> list[str]:
        return [self._grid.clients[reply.metadata.src_node_id].name for reply in replies]

    def _clip(self, updates: list[tuple[Message, Message]]) -> list[Message]:
        """Clip each reply's update against its request, and return the replies that changed."""
        if (limit := self._settings.aggregation.clip_norm) is None:
            return []
        return [reply for reply, request in updates if clip_reply(reply, request, limit)]

    def _squares(self, replies: list[Message]) -> Arrays:
        if not (replies and SQUARES in replies[0].content):
            return {}
        squares = [views_of(cast(ArrayRecord, reply.content.pop(SQUARES))) for reply in replies]
        if limits_influence(self._settings):  # one site's huge squares would stop all learning
            return robust_mean(squares, AggregationSettings(method="median"))
        return average_arrays(squares, row_counts(replies))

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


def test_request(number: int, state: ModelState, threshold: float | None) -> RecordDict:
    content = ModelPayload.of(number, state).content()
    if threshold is not None:
        content[THRESHOLD] = ConfigRecord({THRESHOLD: threshold})
    return content


def _zeros(state: ModelState) -> Arrays:
    return {name: np.zeros_like(values) for name, values in state.weights.items()}


def _restore_order(reply: RecordDict, request: RecordDict) -> None:
    """Order the arrays as they were sent, since some Flower strategies pair them by position."""
    for name, sent in arrays_in(request).items():
        if list(returned := record_in(reply, name, ArrayRecord)) != list(sent):
            reply[name] = ArrayRecord({key: returned[key] for key in sent})
