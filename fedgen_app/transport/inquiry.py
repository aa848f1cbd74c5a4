"""An exchange that no strategy has a part in: clients go by name, and their replies come read."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from flwr.app import Message, RecordDict

from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.exchange import Replies, exchange
from fedgen_app.transport.registry import ClientInfo

Told = TypeVar("Told")


def inquire(
    grid: ClientGrid,
    message_type: str,
    requests: Mapping[str, RecordDict],
    read: Callable[[RecordDict], Told],
    fault: Callable[[Told, ClientInfo], str | None] | None = None,
    needed: int | None = None,
) -> tuple[dict[str, Told], Replies]:
    """What each client with a sound reply told, in order of name. Then why the rest have none."""
    nodes, told = grid.nodes_by_name, dict[str, Told]()

    def check(reply: RecordDict, member: ClientInfo) -> str | None:
        told[member.name] = read(reply)
        return fault(told[member.name], member) if fault else None

    messages = [Message(each, nodes[name], message_type) for name, each in requests.items()]
    [answers] = exchange(grid, messages, needed=needed, check=check)
    return {name: told[name] for name in sorted(told.keys() - answers.left_out.keys())}, answers
