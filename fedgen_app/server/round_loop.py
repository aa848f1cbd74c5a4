"""The one round loop. It samples, waits and checks, so that a strategy need only do its method."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp.strategy import Strategy

from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.settings import Settings
from fedgen_app.models.state import ModelState
from fedgen_app.queries.records import (
    BUFFERS,
    GRADIENT,
    TALLY_VALIDATION,
    TEST,
    THRESHOLD,
    views_of,
)
from fedgen_app.queries.training import tally_fault
from fedgen_app.server.strategy_runner import Metrics, ModelPayload, StrategyRunner
from fedgen_app.strategies.averaging import combine_buffers, dissimilarity, row_counts
from fedgen_app.strategies.robust import centre, clip_reply
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.exchange import Replies, exchange


@dataclass(frozen=True)
class Round:
    state: ModelState
    train: Metrics
    validation_before: Metrics  # of the model that the round began with
    trained: list[str]
    left_out: dict[str, str]
    clipped: list[str]


class RoundLoop:
    def __init__(
        self, grid: ClientGrid, strategy: Strategy, settings: Settings, features: int, classes: int
    ) -> None:
        self._grid = grid
        self._turns = StrategyRunner(grid, strategy, settings, features)
        self._settings = settings
        self._federation = settings.federation
        self._classes = classes

    def play(self, number: int, state: ModelState) -> Round:
        """Round `number`, in one exchange: the last round's validation rides along."""
        chosen, payload = self._sample(number), ModelPayload.of(number, state)
        validators = self._having("validation", chosen) if number > 1 else []
        validate = self._turns.ask_to_validate(number - 1, payload, validators)
        if self._settings.track.dissimilarity:
            payload = payload.asking_for_gradients(state)
        train = self._turns.ask_to_train(number, payload, chosen)
        needed = self._federation.needed(len(train)) if train else 0
        validated, trained = exchange(self._grid, validate, train, needed=needed)
        trained.require(needed, f"finished round {number}")
        validation = self._turns.hear_validation(number - 1, validated.replies)
        tracked = self._hear_gradients(trained.replies)
        clipped = self._clip(train, trained.replies)
        new_state, metrics = self._hear_training(number, state, trained.replies)
        used = [] if new_state is state else self._names(trained.replies)
        left_out = validated.left_out | trained.left_out
        return Round(new_state, metrics | tracked, validation, used, left_out, self._names(clipped))

    def tally_validation(self, number: int, state: ModelState) -> Replies:
        """How the training sites' validation rows score, for choosing a threshold."""
        content = ModelPayload.of(number, state).content()
        nodes = self._having("validation", self._grid.training.values())
        messages = [Message(content, node, TALLY_VALIDATION) for node in nodes]
        check = partial(tally_fault, "validation", self._classes)
        [answers] = exchange(self._grid, messages, check=check)
        if answers.missing or (messages and self._federation.quorum):
            answers.require(self._federation.needed(len(messages)), "gave scores for the threshold")
        return answers

    def assess(
        self, number: int, state: ModelState, threshold: float | None
    ) -> tuple[Metrics, Replies]:
        """The final model's validation, which no later round can carry, and its test."""
        payload = ModelPayload.of(number, state)
        validators = self._having("validation", self._grid.training.values())
        validate = self._turns.ask_to_validate(number, payload, validators)
        validated, tested = self._test(payload, threshold, validate)
        return self._turns.hear_validation(number, validated.replies), tested

    def test(self, number: int, state: ModelState) -> Replies:
        """Of a model that is not the last, and so has no threshold yet."""
        [tested] = self._test(ModelPayload.of(number, state), None)
        return tested

    def _test(
        self, payload: ModelPayload, threshold: float | None, *along: list[Message]
    ) -> list[Replies]:
        """Every client is asked, and no strategy sees the answers."""
        content = payload.content()
        if threshold is not None:
            content[THRESHOLD] = ConfigRecord({THRESHOLD: threshold})
        test = [Message(content, node, TEST) for node in self._having("test", self._grid.members)]
        return exchange(self._grid, *along, test, check=partial(tally_fault, "test", self._classes))

    def _having(self, split: str, nodes: Iterable[int]) -> list[int]:
        return [node for node in nodes if self._grid.members[node].may_have(split)]

    def _sample(self, number: int) -> list[int]:
        share, nodes = self._federation.participation, list(self._grid.training.values())
        generator = np.random.default_rng(derive_seed(self._settings.seed, "sample", number))
        # An absent client is chosen only when too few others are there.
        order = sorted(
            generator.permutation(len(nodes)), key=lambda at: bool(self._grid.absence(nodes[at]))
        )
        return [nodes[pick] for pick in sorted(order[: max(1, round(share * len(nodes)))])]

    def _names(self, replies: list[Message]) -> list[str]:
        return [self._grid.members[reply.metadata.src_node_id].name for reply in replies]

    def _clip(self, requests: list[Message], replies: list[Message]) -> list[Message]:
        """The replies that had to be cut."""
        if (limit := self._settings.aggregation.clip_norm) is None:
            return []
        sent = {request.metadata.message_id: request for request in requests}
        return [
            reply
            for reply in replies
            if clip_reply(reply, sent[reply.metadata.reply_to_message_id], limit)
        ]

    def _hear_gradients(self, replies: list[Message]) -> Metrics:
        if not (replies and self._settings.track.dissimilarity):
            return {}
        gradients = [views_of(cast(ArrayRecord, reply.content.pop(GRADIENT))) for reply in replies]
        return {"dissimilarity": dissimilarity(gradients, row_counts(replies))}

    def _hear_training(
        self, number: int, state: ModelState, replies: list[Message]
    ) -> tuple[ModelState, Metrics]:
        if not replies:
            return state, {}
        # Buffers bypass the strategy: a server optimiser would push variances below zero.
        buffers = [views_of(cast(ArrayRecord, reply.content.pop(BUFFERS))) for reply in replies]
        if (aggregation := self._settings.aggregation).method == "mean":
            combined = combine_buffers(buffers, row_counts(replies))
        else:
            combined = centre(buffers, aggregation)
        return self._turns.hear_training(number, state, replies, combined)
