"""Run Flower's own SuperNode, with a guard around its port and shorter waits."""

import importlib
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import httpx
from flwr.common.constant import Status, SubStatus

from fedgen_app.transport.flower_internals import pull_promptly
from fedgen_app.transport.flower_internals.web_apps import Guard, guard_web_app

Send = Callable[[], httpx.Response]

HEARTBEAT_SECONDS = 15  # a node is missed after two of these
MIN_PAUSE, MIN_POLL_SECONDS = 0.002, 0.1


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

    guard_web_app(main, guard)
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
