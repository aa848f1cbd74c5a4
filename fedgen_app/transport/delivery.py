"""Send to the clients, wait until the deadline, and keep the valid replies."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

from flwr.app import Error, Message

from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.common.formatting import list_reasons, pluralize
from fedgen_app.queries.base import Query, Reply, decode, encode
from fedgen_app.queries.clients import ClientInfo
from fedgen_app.queries.records import ROUND
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.jobs import ABSENT, CANNOT_WRITE, FAILED, TIMED_OUT, WITHHELD

MAX_ATTEMPTS = 3  # or a node that this very request crashes would be asked for ever


@dataclass
class Replies(Generic[Reply]):
    """Clients come in order of name, each with a valid reply or with an error."""

    messages: list[Message] = field(default_factory=list)
    by_client: dict[str, Reply] = field(default_factory=dict)
    errors: dict[str, Error] = field(default_factory=dict)
    # Each sum once, by the clients in it. Without secure aggregation, each client is one.
    totals: dict[tuple[str, ...], Reply] = field(default_factory=dict)

    @property
    def left_out(self) -> dict[str, str]:
        return {name: each.reason or "it gave no reason" for name, each in self.errors.items()}

    @property
    def missing(self) -> set[str]:
        """Return the clients that gave no reply at all."""
        return {name for name, each in self.errors.items() if each.code in (ABSENT, TIMED_OUT)}

    @property
    def may_pass(self) -> bool:
        """Tell whether a client failed for a cause that may pass: an outage or a full disk."""
        return any(each.code in (ABSENT, TIMED_OUT, CANNOT_WRITE) for each in self.errors.values())

    @property
    def withheld(self) -> set[str]:
        """Return the clients whose policies keep this reply at their sites."""
        return {name for name, each in self.errors.items() if each.code == WITHHELD}

    def require(self, needed: int, did: str) -> None:
        """Stop the run unless so many clients `did` what was asked."""
        if len(self.messages) < needed:
            raise self.quorum_error(len(self.messages), needed, did)

    def quorum_error(self, count: int, needed: int, did: str) -> FedGenError:
        few = f"Only {pluralize(count, 'client')} {did}, and federation.quorum needs {needed}."
        kind = ResumableError if self.may_pass else FedGenError
        return kind(f"{few if count else f'No client {did}.'} {list_reasons(self.left_out)}")


@dataclass(frozen=True)
class Batch:
    """A batch holds the messages of one query, and passes `expected` to its validation."""

    query: Query[Any, Any]
    messages: list[Message]
    requests: list[Any]
    expected: Mapping[str, Any] = field(default_factory=dict)
    cohorts: Sequence[Sequence[str]] = ()  # for a secure sum, if not those of the training sites

    @classmethod
    def of(
        cls, grid: ClientGrid, query: Query[Any, Any], requests: Mapping[str, Any], **expected: Any
    ) -> "Batch":
        """Address the named clients. A request that several share is encoded and sent once."""
        nodes, distinct = grid.nodes_by_name, {id(each): each for each in requests.values()}
        contents = {key: encode(each) for key, each in distinct.items()}
        messages = [Message(contents[id(requests[n])], nodes[n], query.name) for n in requests]
        return cls(query, messages, list(requests.values()), expected)


# A valid reply with its decoded content, or an error. The key is the identity of the message that
# was sent, whose id changes each time.
_Results = dict[int, tuple[Message, Any] | Error]


def deliver(
    grid: ClientGrid, batches: Sequence[Batch], needed: int | None, attempts: int
) -> list[Replies[Any]]:
    """Return each client's own reply to each batch. `exchange` says who is asked again."""
    results, retries = _send(grid, batches, None), Counter[int]()
    while True:
        last = _collect(grid, batches[-1], results)
        nodes = grid.nodes_by_name if last.errors else {}
        absent = [nodes[name] for name, each in last.errors.items() if each.code == ABSENT]
        absent = [node for node in absent if retries[node] < attempts - 1]
        enough = needed is not None and len(last.messages) >= needed
        if enough or not (back := set(grid.wait_for_any(absent))):
            return [*(_collect(grid, batch, results) for batch in batches[:-1]), last]
        results |= _send(grid, batches, back)
        retries.update(back)


def _send(grid: ClientGrid, batches: Sequence[Batch], only: set[int] | None) -> _Results:
    sent = [
        (batch, message, request)
        for batch in batches
        for message, request in zip(batch.messages, batch.requests, strict=True)
        if only is None or message.metadata.dst_node_id in only
    ]
    timeout, results = grid.federation.round_timeout, _Results()
    replies = grid.send_and_receive([message for _, message, _ in sent], timeout=timeout)
    by_id = {reply.metadata.reply_to_message_id: reply for reply in replies}
    for batch, message, request in sent:
        if not (reply := by_id.get(message.metadata.message_id)):
            results[id(message)] = Error(TIMED_OUT, f"no reply within {timeout:g} s")
        elif reply.has_error():
            results[id(message)] = reply.error
        else:
            client = grid.clients[message.metadata.dst_node_id]
            results[id(message)] = _validate(batch, message, request, reply, client)
    grid.refresh()
    return results


def _validate(
    batch: Batch, message: Message, request: Any, reply: Message, client: ClientInfo
) -> tuple[Message, Any] | Error:
    try:
        if ROUND in message.content:
            asked, answered = message.content[ROUND][ROUND], reply.content.pop(ROUND)[ROUND]
            if answered != asked:
                return Error(FAILED, f"its reply is to round {answered!s}, not {asked!s}")
        value = decode(batch.query.reply, reply.content)
        problem = batch.query.validate(request, value, client, **batch.expected)
    except Exception:  # whatever a node sends, it must not end the run
        problem = "its reply is unreadable"
    return Error(FAILED, problem) if problem else (reply, value)


def _collect(grid: ClientGrid, batch: Batch, results: _Results) -> Replies[Any]:
    replies = Replies[Any]()
    named = [(grid.clients[each.metadata.dst_node_id].name, each) for each in batch.messages]
    for name, message in sorted(named, key=lambda each: each[0]):
        if isinstance(result := results[id(message)], Error):
            replies.errors[name] = result
        else:
            replies.messages.append(result[0])
            replies.by_client[name] = replies.totals[name,] = result[1]
    return replies
