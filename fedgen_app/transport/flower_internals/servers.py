"""Run Flower's own SuperLink and SuperNode, with a guard around their ports and shorter waits."""

import hashlib
import importlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import httpx

from fedgen_app.transport.flower_internals import pull_promptly

Guard = Callable[[Any], Any]  # wraps a web app
Send = Callable[[], httpx.Response]

HEARTBEAT_SECONDS = 15  # a node is missed after two of these
MIN_PAUSE, MIN_POLL_SECONDS = 0.002, 0.1


def run_superlink(guard: Guard) -> None:
    """Do as `flower-superlink`, but end if its SuperExec does, as no run could start then."""
    from flwr.superlink import main
    from flwr.superlink.cli import flower_superlink as command

    module: Any = importlib.import_module(getattr(command, "__module__", command.__name__))
    startup = module.SuperLinkLifespan.startup

    def watch(lifespan: Any) -> None:
        lifespan.superexec_process.wait()
        time.sleep(1)
        if lifespan.superexec_process:  # which a shutdown clears
            os._exit(1)

    def start_and_watch(lifespan: Any) -> None:
        startup(lifespan)
        threading.Thread(target=watch, args=[lifespan], daemon=True).start()

    module.SuperLinkLifespan.startup = start_and_watch
    _name_nodes_by_key()
    _guard(main, guard)
    module.flower_superlink()


def _name_nodes_by_key() -> None:
    """Derive a node's id from its key, so that it stays valid when the SuperLink restarts."""
    from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState

    states: Any = InMemoryLinkState
    create_node = states.create_node

    def create_named(state: Any, *values: Any, **named: Any) -> int:
        drawn = create_node(state, *values, **named)
        with state.lock:
            node = state.nodes.pop(drawn)
            node.node_id = int.from_bytes(hashlib.sha256(node.public_key).digest()[:8])
            state.nodes[node.node_id] = node
            state.node_public_key_to_node_id[node.public_key] = node.node_id
            state.owner_to_node_ids[node.owner_aid] ^= {drawn, node.node_id}
        return int(node.node_id)

    states.create_node = create_named


def run_supernode(
    guard: Guard,
    on_start: Callable[[str], None],
    on_task: Callable[[], None],
    on_request: Callable[[httpx.Request, Send], httpx.Response],
) -> None:
    """Do as `flower-supernode`, but leave its tasks to whatever `on_start` starts for its port.

    `on_request` carries out each request to the SuperLink.
    """
    from flwr.supercore import heartbeat
    from flwr.supernode import fleet_http_connection, main, start_client_internal
    from flwr.supernode.cli import flower_supernode
    from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

    command: Any = importlib.import_module(flower_supernode.__module__)
    loop, connection = vars(start_client_internal), vars(fleet_http_connection)
    start, pull = command.start_client_internal, loop["_pull_and_store_message"]
    times = {"asked": 0.0, "received": time.monotonic()}

    def start_without_superexec(**options: Any) -> None:
        on_start(options["runtime_api_address"])
        start(**options | {"isolation": "process"})

    def pull_and_announce(**options: Any) -> Any:
        times["asked"] = time.monotonic()
        with tasks_withheld(options["state"]):
            run = pull(**options)
        if run is not None:
            times["received"] = time.monotonic()
            on_task()
        return run

    def sleep(seconds: float) -> None:
        """Flower waits half a second for a reply, and three after finding no message."""
        now = time.monotonic()
        pause = MIN_PAUSE + (now - times["received"]) / 20
        if seconds >= 1:  # a long poll has done the waiting already
            pause = min(pause + MIN_POLL_SECONDS, seconds) - (now - times["asked"])
        time.sleep(min(max(pause, 0), seconds))

    class Interceptor(NodeAuthHttpInterceptor):
        def intercept(self, context: Any, call_next: Any) -> httpx.Response:
            return on_request(context.request, partial(super().intercept, context, call_next))

    _guard(main, guard)
    pull_promptly(loop)
    command.start_client_internal = start_without_superexec
    loop.update(time=SimpleNamespace(sleep=sleep), _pull_and_store_message=pull_and_announce)
    loop.update(_push_messages=partial(push_until_answered, loop["_push_messages"]))
    connection.update(NodeAuthHttpInterceptor=Interceptor)
    for module in (connection, vars(heartbeat)):
        module.update(HEARTBEAT_DEFAULT_INTERVAL=HEARTBEAT_SECONDS)
    flower_supernode()


@contextmanager
def tasks_withheld(state: Any) -> Iterator[None]:
    """Let no task be claimed meanwhile, as Flower offers one before its message has arrived."""
    state.claim_task = lambda *_: None
    try:
        yield
    finally:
        del state.claim_task


def push_until_answered(push: Callable[..., None], state: Any, **options: Any) -> None:
    """Push replies until none is owed, where Flower stops at the first that it finds.

    That one may answer a message whose receipt failed. Every later reply would then wait for
    the message after its own.
    """
    push(state=state, **options)
    while state.msg_store:
        push(state=state, **options)


def _guard(module: Any, guard: Guard) -> None:
    # Or uvicorn would let a header say which socket a request came from.
    os.environ["FORWARDED_ALLOW_IPS"] = ""
    create_app = module.create_app
    module.create_app = lambda *values, **named: guard(create_app(*values, **named))
