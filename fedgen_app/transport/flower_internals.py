"""Only this module uses names that Flower does not publish. They keep its version range narrow."""

import importlib
import os
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.proto import control_pb2, runtime_pb2
from flwr.supercore.constant import NodeStatus, TaskType
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["Run"]

MIN_POLL_SECONDS = 0.1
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


def run_superlink(guard: Callable[[Any], Any]) -> None:
    """Do as `flower-superlink`, with `guard` wrapped around its web app."""
    from flwr.superlink import main
    from flwr.superlink.cli.flower_superlink import flower_superlink

    _guard(main, guard)
    flower_superlink()


def run_supernode(guard: Callable[[Any], Any], on_start: Callable[[str], None]) -> None:
    """Do as `flower-supernode`, but leave its tasks to whatever `on_start` starts for its port."""
    from flwr.supernode import main, start_client_internal
    from flwr.supernode.cli import flower_supernode

    command: Any = importlib.import_module(flower_supernode.__module__)
    start, replied = command.start_client_internal, [time.monotonic()]

    def start_without_superexec(**options: Any) -> None:
        on_start(options["runtime_api_address"])
        start(**options | {"isolation": "process"})

    def sleep(seconds: float) -> None:
        """Poll sooner while a run is under way. Flower waits half a second only for a reply."""
        replied[0] = time.monotonic() if seconds < 1 else replied[0]
        time.sleep(min(seconds, MIN_POLL_SECONDS + (time.monotonic() - replied[0]) / 10))

    _guard(main, guard)
    command.start_client_internal = start_without_superexec
    vars(start_client_internal)["time"] = SimpleNamespace(sleep=sleep)
    flower_supernode()


def _guard(module: Any, guard: Callable[[Any], Any]) -> None:
    # Or uvicorn would let a header say which socket a request came from.
    os.environ["FORWARDED_ALLOW_IPS"] = ""
    create_app = module.create_app
    module.create_app = lambda *values, **named: guard(create_app(*values, **named))


class TaskQueue:
    """This takes a SuperNode's tasks as a SuperExec does, but none that would start other code."""

    def __init__(self, address: str) -> None:
        from flwr.supercore.retry import make_simple_http_retry_invoker
        from flwr.supercore.runtime import RuntimeHttpClient
        from flwr.supernode.runtime import run_clientapp

        self._address, self._module = address, run_clientapp
        self._runtime = RuntimeHttpClient.from_server_address(
            address, True, None, [], retry_invoker=make_simple_http_retry_invoker()
        )

    def acquire(self) -> str:
        """Return the token of a message that is waiting, or nothing."""
        request = runtime_pb2.AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP])
        return str(self._runtime.AcquireTask(request).token)

    def carry_out(self, token: str, answer: Callable[..., Message], parent: int) -> None:
        """Send what `answer` makes of the bundle's bytes, the message and the context, and exit."""
        bundles: list[bytes] = []
        vars(self._module).update(
            install_from_fab=lambda content, **_: bundles.append(content),
            get_load_client_app_fn=lambda **_: lambda *_: partial(answer, bundles[0]),
        )
        self._module.run_clientapp(self._address, token, True, None, parent, False)
