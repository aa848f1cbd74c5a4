"""This base class derives the rest of Flower's Grid interface from pushing and pulling."""

import math
import time
from collections.abc import Iterable

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedgen_app.transport.flower_internals import Run

MIN_PAUSE, MAX_PAUSE = 0.005, 0.5


def pause(since: float, asked: float | None = None) -> None:
    """Sleep for a tenth of the wait so far: prompt for quick replies, quiet for slow ones."""
    now = time.monotonic()
    # A poll that was `asked` some time ago has been held by the server, and was pause enough.
    time.sleep(max(min(max((now - since) / 10, MIN_PAUSE), MAX_PAUSE) - (now - (asked or now)), 0))


class PollingGrid(Grid):
    def __init__(self, run: Run) -> None:
        self._run = run

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """Return the replies that arrive in time, in the order of their messages."""
        started = time.monotonic()
        deadline = math.inf if timeout is None else started + timeout
        message_ids = list(self.push_messages(messages))
        replies: dict[str, Message] = {}
        while True:
            self._while_waiting((asked := time.monotonic()) - started)
            for reply in self.pull_messages([each for each in message_ids if each not in replies]):
                replies[reply.metadata.reply_to_message_id] = reply
            if len(replies) == len(message_ids) or time.monotonic() >= deadline:
                return [replies[each] for each in message_ids if each in replies]
            pause(started, asked)

    def _while_waiting(self, seconds: float) -> None:
        pass
