"""Take a SuperNode's tasks as a SuperExec does, but none that would start other code."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from flwr.app import Context, Error, Message
from flwr.common.constant import ErrorCode, SubStatus
from flwr.proto import runtime_pb2
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.retry import make_simple_http_retry_invoker
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

Answer = Callable[[bytes, Message, Context], Message]  # which is given the bundle's bytes first


class Task(NamedTuple):
    token: str
    run: int


class TaskQueue:
    def __init__(self, address: str) -> None:
        self._address, self._runtime = address, _client(address)

    def acquire(self) -> Task | None:
        request = runtime_pb2.AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP])
        reply = self._runtime.AcquireTask(request)
        return Task(reply.token, reply.task.run_id) if reply.token else None

    def carry_out(self, token: str, answer: Answer) -> None:
        """Do as `flwr-clientapp`, but install nothing and stay for the next task."""
        with closing(_client(self._address, RuntimeTokenHttpInterceptor(token))) as client:
            (heartbeat := HeartbeatSender(make_task_heartbeat_fn_http(client))).start()
            message, context, _, bundle = pull_task_input(client)
            try:
                reply = answer(bundle.content, message, context)
            except Exception as error:  # its text may quote a cell
                failure = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, type(error).__name__)
                reply = Message(failure, reply_to=message)
            push_message(client, reply, context)
            heartbeat.stop()
            push_task_output(client, context, SubStatus.COMPLETED, "")


def _client(address: str, *interceptors: RuntimeTokenHttpInterceptor) -> RuntimeHttpClient:
    invoker = make_simple_http_retry_invoker()
    return RuntimeHttpClient.from_server_address(
        address, True, None, interceptors, retry_invoker=invoker
    )
