"""This Grid runs a ClientApp in this process, with no Ray and no sockets."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from fedgen_app.common.errors import describe_error
from fedgen_app.transport.flower_internals import FIRST_NODE_ID, assign_message_id, begin_local_run
from fedgen_app.transport.polling_grid import PollingGrid

IN_PROCESS = "fedgen-in-process"


class LocalGrid(PollingGrid):
    """Its nodes have the node config that Flower's simulation gives them, and `IN_PROCESS`."""

    def __init__(self, app: ClientApp, nodes: int = 1) -> None:
        super().__init__(begin_local_run())
        self._app = app
        self._replies: dict[str, Message] = {}
        self._contexts: dict[int, Context] = {}
        for index, node in enumerate(range(FIRST_NODE_ID, FIRST_NODE_ID + nodes)):
            config: Any = {"partition-id": index, "num-partitions": nodes, IN_PROCESS: True}
            self._contexts[node] = Context(self.run.run_id, node, config, RecordDict(), {})

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        message_ids = []
        for message in messages:
            message_ids.append(assign_message_id(message))
            self._replies[message_ids[-1]] = self._deliver(message)
        return message_ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(each) for each in message_ids if each in self._replies]

    def _deliver(self, message: Message) -> Message:
        # A copy keeps the server's message from the node, as a wire would. A node keeps no reply.
        try:
            return self._app(deepcopy(message), self._contexts[message.metadata.dst_node_id])
        except Exception as error:
            return Message(Error(code=0, reason=describe_error(error)), reply_to=message)
