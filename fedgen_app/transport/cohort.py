"""A strategy is shown a Grid with this round's clients, and no others."""

import time
from collections.abc import Iterable

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedgen_app.common.errors import FedGenError
from fedgen_app.transport.polling_grid import PollingGrid


class CohortGrid(PollingGrid):
    """`extras` are records that every message must carry, and that no strategy need know of."""

    def __init__(self, grid: Grid, node_ids: list[int], extras: RecordDict, timeout: float) -> None:
        super().__init__(grid.run)
        self._grid, self._node_ids, self._extras = grid, list(node_ids), extras
        self._deadline = time.monotonic() + timeout

    def get_node_ids(self) -> list[int]:
        # Flower's strategies ask again and again until they see enough nodes, and none will come.
        if time.monotonic() > self._deadline:
            raise FedGenError(
                f"The strategy keeps waiting for more than the {len(self._node_ids)} clients of "
                "this round. Lower its minimum number of nodes, or raise federation.participation."
            )
        return list(self._node_ids)

    def prepare(self, messages: Iterable[Message]) -> list[Message]:
        """Check that the messages are for this round's clients, and add the extras."""
        messages = list(messages)
        if unknown := {each.metadata.dst_node_id for each in messages} - {*self._node_ids}:
            raise FedGenError(
                f"The strategy addressed node {min(unknown)}, which is not in this round. "
                "Take node ids from grid.get_node_ids()."
            )
        contents = {id(message.content): message.content for message in messages}  # often just one
        extended = {key: RecordDict({**each, **self._extras}) for key, each in contents.items()}
        for message in messages:
            message.content = extended[id(message.content)]
        return messages

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(self.prepare(messages))

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return self._grid.pull_messages(message_ids)
