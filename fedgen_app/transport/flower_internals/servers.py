"""Run Flower's own SuperLink and SuperNode, with a guard around their ports and shorter waits."""

import hashlib
import importlib
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import httpx
from flwr.common.constant import Status, SubStatus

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
    _refuse_unlisted_keys()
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


def _refuse_unlisted_keys() -> None:
    """Answer 401, where Flower answers as it does to a listed node that need only try again."""
    from flwr.supercore.error import ApiErrorCode, FlowerError
    from flwr.superlink.servicer.fleet import fleet_handlers

    activate = fleet_handlers.activate_node

    def activate_listed(request: Any, state: Any) -> Any:
        if state.get_node_id_by_public_key(request.public_key) is None:
            raise FlowerError(ApiErrorCode.ACCOUNT_AUTHENTICATION_FAILED, "The key is not listed.")
        return activate(request, state)

    vars(fleet_handlers).update(activate_node=activate_listed)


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
        if (run := pull_whole_or_nothing(pull, **options)) is not None:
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


def pull_whole_or_nothing(pull: Callable[..., Any], state: Any, **options: Any) -> Any:
    """Pull a message, and offer its task only once it has arrived whole.

    Flower offers the task first, and keeps both if the run ends meanwhile. A worker would then
    wait for the rest for ever.
    """
    state.claim_task = lambda *_: None
    try:
        if (run := pull(state=state, **options)) is None and state.msg_store:
            for message in list(state.msg_store):
                state.object_store.delete(message)
            state.delete_messages()
            for task in state.get_tasks(statuses=[Status.PENDING]):
                state.finish_task(task.task_id, SubStatus.FAILED, "Its message never arrived.")
        return run
    finally:
        del state.claim_task


def push_until_answered(push: Callable[..., None], state: Any, **options: Any) -> None:
    """Push replies until none is owed, where Flower stops at the first that it finds.

    If that one answers an earlier message, every later reply would wait for the message after
    its own.
    """
    push(state=state, **options)
    while state.msg_store:
        push(state=state, **options)


def _guard(module: Any, guard: Guard) -> None:
    # Or uvicorn would let a header say which socket a request came from.
    os.environ["FORWARDED_ALLOW_IPS"] = ""
    create_app = module.create_app
    module.create_app = lambda *values, **named: guard(create_app(*values, **named))
