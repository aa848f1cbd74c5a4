"""Only this module uses names that Flower does not publish. They keep its version range narrow."""

from uuid import uuid4

from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.proto import control_pb2
from flwr.supercore.constant import NodeStatus
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["Run"]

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


class KeyRegistry:
    """This manages the keys that a SuperLink accepts, which the `flwr` command cannot list."""

    def __init__(self, address: str, authority: bytes) -> None:
        from flwr.supercore.control import ControlHttpClient

        self._control = ControlHttpClient.from_server_address(address, False, authority, [])

    def nodes(self) -> dict[tuple[bytes, str], int]:
        """Return the node ids, by public key and name."""
        listed = self._control.ListNodes(control_pb2.ListNodesRequest()).nodes_info
        return {
            (node.public_key, node.name): node.node_id
            for node in listed
            if node.status != NodeStatus.UNREGISTERED
        }

    def register(self, key: bytes, name: str) -> None:
        self._control.RegisterNode(control_pb2.RegisterNodeRequest(public_key=key, name=name))

    def unregister(self, node: int) -> None:
        self._control.UnregisterNode(control_pb2.UnregisterNodeRequest(node_id=node))
