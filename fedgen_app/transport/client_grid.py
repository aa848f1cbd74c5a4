"""A Grid that shows each client as a node, however the real nodes share the clients out."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from flwr.app import Error, Message

from fedgen_app.common.errors import FedGenError, describe_error
from fedgen_app.common.formatting import join_limited, print_lines
from fedgen_app.queries.clients import ClientInfo
from fedgen_app.transport.flower_internals import FIRST_NODE_ID, OUT_OF_REACH, assign_message_id
from fedgen_app.transport.jobs import ABSENT, FAILED, Job, Outcome, pack_jobs, unpack_outcomes
from fedgen_app.transport.polling_grid import PollingGrid, pause
from fedgen_app.transport.registry import ClientRegistry

OFFLINE = "its node is offline"
NAMES_SHOWN = 6
# A node that owes so many answers gets no more work, or it would never catch up. An answer may
# also be lost, so after so many times `round-timeout` it is no longer owed.
MOST_OWED, TIMEOUTS_OWED_FOR = 2, 3


class ClientGrid(PollingGrid):
    """Node ids follow the roster's order. A push sends one message to each real node."""

    def __init__(self, registry: ClientRegistry) -> None:
        super().__init__(registry.grid.run)
        self.registry = registry
        self.federation = registry.federation
        self.members: dict[int, ClientInfo] = dict(
            enumerate(registry.members.values(), FIRST_NODE_ID)
        )
        self._inner = registry.grid
        self._in_flight: dict[str, tuple[int, list[Message]]] = {}  # by the id of their envelope
        self._arrived: dict[str, Message] = {}  # by the id of the message that they answer
        self._overdue: dict[str, tuple[int, float]] = {}  # a host, and when to stop expecting it
        self._refusals: set[str] = set()
        # Those who missed the start have had their time already.
        self._given_up_at = {node: 0.0 for node in self.members if self.absence(node)}

    def get_node_ids(self) -> list[int]:
        return list(self.members)

    @property
    def nodes_by_name(self) -> dict[str, int]:
        """In order of name, whenever each joined."""
        return dict(sorted((member.name, node) for node, member in self.members.items()))

    @property
    def training(self) -> dict[str, int]:
        """Likewise, without the unseen sites."""
        nodes = self.nodes_by_name.items()
        return {name: node for name, node in nodes if not self.members[node].held_out}

    @property
    def unseen(self) -> set[str]:
        return {client.name for client in self.members.values() if client.held_out}

    def absence(self, node: int) -> str | None:
        """Why the client cannot be asked anything just now."""
        host = self.registry.hosts.get(self.members[node].name)
        if host is None:
            return "its node has not connected"
        if host not in self.registry.online:
            return OFFLINE
        if sum(host == debtor for debtor, _ in self._overdue.values()) >= MOST_OWED:
            return "its node is still busy with earlier requests"
        return None

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        message_ids = []
        by_host: dict[int, list[Message]] = defaultdict(list)
        for message in messages:
            node = message.metadata.dst_node_id
            if node not in self.members:
                raise FedGenError(f"A message is addressed to node {node}, which is no client.")
            message_ids.append(assign_message_id(message))
            if why := self.absence(node):
                self._fail([message], why)
            else:
                by_host[self.registry.hosts[self.members[node].name]].append(message)
        sealed = {host: self._seal(host, enclosed) for host, enclosed in by_host.items()}
        envelopes = [envelope for envelope, _ in sealed.values()]
        accepted = set(self._inner.push_messages(envelopes) if envelopes else ())
        for host, (envelope, enclosed) in sealed.items():
            if envelope.metadata.message_id in accepted:
                self._in_flight[envelope.metadata.message_id] = host, enclosed
            else:
                self._fail(enclosed, "Flower refused the message to its node")
        return message_ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        for reply in self._inner.pull_messages(list(self._in_flight)) if self._in_flight else ():
            # A dead node's error comes from the SuperLink, so its sender tells nothing.
            if sent := self._in_flight.pop(reply.metadata.reply_to_message_id, None):
                host, enclosed = sent
                self._open(reply, enclosed)
                # A node answers in order, so it has nothing older left to do.
                self._overdue = {
                    key: each for key, each in self._overdue.items() if each[0] != host
                }
        return [self._arrived.pop(each) for each in message_ids if each in self._arrived]

    def move_on(self) -> None:
        """Between exchanges: drop what missed its deadline, and see who has come or gone."""
        now, federation = time.monotonic(), self.federation
        owed = {key: each for key, each in self._overdue.items() if now < each[1]}
        until = now + TIMEOUTS_OWED_FOR * federation.round_timeout
        owed |= {key: (host, until) for key, (host, _) in self._in_flight.items()}
        for stale in self._inner.pull_messages(list(owed)) if owed else ():
            owed.pop(stale.metadata.reply_to_message_id, None)
        self._overdue, self._in_flight, self._arrived = owed, {}, {}

        seated = set(self.registry.hosts)
        for refusal in set(self.registry.refresh()) - self._refusals:
            self._refusals.add(refusal)
            print_lines(f"Refused a node: {refusal}")
        for name in sorted(self.registry.hosts.keys() - seated):
            print_lines(f"{name} has joined.")
        self.members = dict(enumerate(self.registry.members.values(), FIRST_NODE_ID))
        self._given_up_at = {
            node: self._given_up_at.get(node, now + federation.connect_timeout)
            for node in self.members
            if self.absence(node)
        }

    def await_return(self, nodes: Sequence[int]) -> list[int]:
        """The first of `nodes` to be back. Each has `connect-timeout` from when it was missed."""
        started, has_said = time.monotonic(), False
        while not (back := [node for node in nodes if not self.absence(node)]):
            awaited = [node for node in nodes if time.monotonic() < self._given_up_at[node]]
            if not awaited:
                break
            if not has_said:
                seconds = max(map(self._given_up_at.__getitem__, awaited)) - started
                names = join_limited([self.members[node].name for node in awaited], NAMES_SHOWN)
                print_lines(f"Waiting up to {seconds:.0f} s for {names} to come back.")
                has_said = True
            pause(started)
            self.move_on()
        return back

    def _seal(self, host: int, messages: list[Message]) -> tuple[Message, list[Message]]:
        """The envelope for `host`, and its messages in the order in which they will be answered."""
        alike: dict[tuple[object, ...], list[Message]] = defaultdict(list)
        for message in messages:
            records = [(name, id(record)) for name, record in message.content.items()]
            alike[message.metadata.message_type, *records].append(message)
        jobs = [
            Job(
                group[0].metadata.message_type,
                group[0].content,
                [self.members[message.metadata.dst_node_id].name for message in group],
            )
            for group in alike.values()
        ]
        category = jobs[-1].message_type.partition(".")[0]
        enclosed = [message for group in alike.values() for message in group]
        return Message(pack_jobs(self.registry.run_spec, jobs), host, category), enclosed

    def _open(self, reply: Message, messages: list[Message]) -> None:
        for message, outcome in zip(messages, _outcomes(reply, len(messages)), strict=True):
            self._arrived[message.metadata.message_id] = Message(outcome, reply_to=message)

    def _fail(self, messages: list[Message], reason: str) -> None:
        for message in messages:
            error = Message(Error(ABSENT, reason), reply_to=message)
            self._arrived[message.metadata.message_id] = error


def _outcomes(reply: Message, count: int) -> Sequence[Outcome]:
    if reply.has_error() and reply.error.code in OUT_OF_REACH:
        return [Error(ABSENT, OFFLINE)] * count
    if reply.has_error():
        return [Error(FAILED, f"its node failed: {reply.error.reason}")] * count
    try:
        outcomes = unpack_outcomes(reply.content)
    except (LookupError, TypeError, ValueError) as error:
        return [Error(FAILED, f"its node's reply is unreadable: {describe_error(error)}")] * count
    if len(outcomes) != count:
        return [Error(FAILED, f"its node gave {len(outcomes)} answers to {count} messages")] * count
    return outcomes
