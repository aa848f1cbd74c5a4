"""Only this package uses names that Flower does not publish. They keep its version range narrow."""

import sys
from functools import partial
from typing import Any, cast
from uuid import uuid4

from flwr.app import Message
from flwr.common.constant import (
    SUPERLINK_NODE_ID,
    SYSTEM_TIME_TOLERANCE,
    TIMESTAMP_TOLERANCE,
    ErrorCode,
)
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["Run"]

PREFER_WAIT = ("prefer", "wait=10")  # the header of RFC 7240 that asks for a long poll
PIECE_SECONDS = {"initial_backoff": 0.02, "backoff_cap": 1}  # where Flower waits 1 and 10
CLOCK_AHEAD, CLOCK_BEHIND = SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE  # that a node's may be
FIRST_NODE_ID = SUPERLINK_NODE_ID + 1
# A SuperLink replies with these errors in place of a node that it cannot reach.
UNREACHABLE = (
    ErrorCode.NODE_UNAVAILABLE,
    ErrorCode.MESSAGE_UNAVAILABLE,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
)


def begin_local_run() -> Run:
    """Stand in for Flower's runtime, without which `Message(content, node, type)` raises."""
    run = Run.create_empty(uuid4().int >> 65)
    TaskIdentity.run_id = run.run_id
    TaskIdentity.node_id = SUPERLINK_NODE_ID
    TaskIdentity.task_id = 1
    return run


def assign_message_id(message: Message) -> str:
    """Give a message its id, as every Grid does on a push. Replies refer to it."""
    message.metadata.__dict__["_message_id"] = uuid4().hex
    return message.metadata.message_id


def prefer_long_polls(grid: Grid) -> None:
    """Let a SuperLink of ours hold this Grid's polls until a reply has come."""
    if type(grid).__name__ == "HttpGrid":
        cast(Any, grid)._runtime_client._client.headers.update([PREFER_WAIT])
        pull_promptly(vars(sys.modules[type(grid).__module__]))


def pull_promptly(module: dict[str, Any]) -> None:
    """Have the module ask again soon for a piece of a message that is still being pushed."""
    module["pull_objects"] = partial(module["pull_objects"], **PIECE_SECONDS)
