"""One exchange with the clients: send, wait until the deadline, and keep the sound replies."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from flwr.app import ArrayRecord, Message, RecordDict

from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.queries.records import ROUND, TRAIN, arrays_in, record_in
from fedgen_app.queries.training import reply_fault
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.flower_internals import ABSENT
from fedgen_app.transport.registry import ClientInfo

NAMES_SHOWN = 3
MOST_ATTEMPTS = 3  # or a node that the very request brings down would be asked for ever

# What is wrong with a reply, if anything. An exception counts as an unreadable one.
Check = Callable[[RecordDict, ClientInfo], str | None]


@dataclass
class Replies:
    """Sound replies in order of name, and why each other client has none."""

    replies: list[Message] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    missing: set[str] = field(default_factory=set)  # those left out for giving no answer at all

    def require(self, needed: int, did: str) -> None:
        """Stop the run unless so many clients `did` what was asked."""
        if len(self.replies) < needed:
            raise self.shortfall(len(self.replies), needed, did)

    def shortfall(self, count: int, needed: int, did: str) -> FedGenError:
        few = f"Only {pluralize(count, 'client')} {did}, and federation.quorum needs {needed}."
        kind = ResumableError if self.missing else FedGenError
        return kind(f"{few if count else f'No client {did}.'} {list_reasons(self.left_out)}")


def exchange(
    grid: ClientGrid,
    *batches: Sequence[Message],
    needed: int | None = None,
    check: Check | None = None,
) -> list[Replies]:
    """All the batches travel together. Each gets its own answers.

    While the last has fewer than `needed` sound replies, or by default lacks any, clients whose
    nodes have just gone are waited for and asked again. `check` is for the last too.
    """
    messages = [message for batch in batches for message in batch]
    checks = {id(message): check for message in batches[-1] if check}
    heard = _send(grid, messages, checks)
    attempts: dict[int, int] = defaultdict(lambda: 1)
    while True:
        last = _sort_out(grid, batches[-1], heard)
        absent = [
            node
            for message in batches[-1]
            if heard[id(message)].absent and attempts[node := _client(message)] < MOST_ATTEMPTS
        ]
        enough = needed is not None and len(last.replies) >= needed
        if enough or not (back := set(grid.await_return(absent))):
            return [*(_sort_out(grid, batch, heard) for batch in batches[:-1]), last]
        heard |= _send(grid, [each for each in messages if _client(each) in back], checks)
        attempts.update({node: attempts[node] + 1 for node in back})


def list_reasons(left_out: dict[str, str]) -> str:
    """Clients grouped by what went wrong, short enough to read however many there are."""
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(name)
    lines = [f"{join_limited(names, NAMES_SHOWN)}: {reason}" for reason, names in by_reason.items()]
    return join_limited(lines, NAMES_SHOWN, "; ")


@dataclass(frozen=True)
class _Heard:
    reply: Message | None
    fault: str | None

    @property
    def absent(self) -> bool:
        return bool(self.reply and self.reply.has_error() and self.reply.error.code == ABSENT)


def _send(grid: ClientGrid, messages: list[Message], checks: dict[int, Check]) -> dict[int, _Heard]:
    """By the identity of the message, whose id changes each time that it is sent."""
    timeout, heard = grid.federation.round_timeout, {}
    replies = grid.send_and_receive(messages, timeout=timeout)
    by_id = {reply.metadata.reply_to_message_id: reply for reply in replies}
    for message in messages:
        reply, member = by_id.get(message.metadata.message_id), grid.members[_client(message)]
        check = checks.get(id(message))
        fault = _fault(message, reply, member, check) if reply else f"no reply within {timeout:g} s"
        heard[id(message)] = _Heard(reply, fault)
    grid.move_on()
    return heard


def _fault(message: Message, reply: Message, member: ClientInfo, check: Check | None) -> str | None:
    if reply.has_error():
        return reply.error.reason or "it failed and gave no reason"
    try:
        fault = reply_fault(message, reply.content, member)
        reply.content.pop(ROUND, None)
        if not fault and message.metadata.message_type == TRAIN:
            _put_in_order(reply.content, message.content)
        return fault or (check(reply.content, member) if check else None)
    except Exception:  # whatever a node sends, it must not end the run
        return "its reply is unreadable"


def _put_in_order(reply: RecordDict, request: RecordDict) -> None:
    """Some of Flower's strategies pair arrays by their place, not by their name."""
    for name, sent in arrays_in(request).items():
        if list(returned := record_in(reply, name, ArrayRecord)) != list(sent):
            reply[name] = ArrayRecord({key: returned[key] for key in sent})


def _sort_out(grid: ClientGrid, batch: Sequence[Message], heard: dict[int, _Heard]) -> Replies:
    answers = Replies()
    for message in sorted(batch, key=lambda each: grid.members[_client(each)].name):
        name, outcome = grid.members[_client(message)].name, heard[id(message)]
        if outcome.fault:
            answers.left_out[name] = outcome.fault
            if outcome.absent or not outcome.reply:
                answers.missing.add(name)
        elif outcome.reply:
            answers.replies.append(outcome.reply)
    return answers


def _client(message: Message) -> int:
    return message.metadata.dst_node_id
