"""This Grid shows each client as a node, however the real nodes share the clients out."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from flwr.app import Error, Message, MessageType

from fedgen_app.common.errors import FedGenError, describe_error
from fedgen_app.common.formatting import join_limited, print_lines
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.privacy import Policy
from fedgen_app.privacy.identity import SignedKey
from fedgen_app.transport.flower_internals import FIRST_NODE_ID, UNREACHABLE, assign_message_id
from fedgen_app.transport.jobs import ABSENT, FAILED, Job, Outcome, pack_jobs, unpack_outcomes
from fedgen_app.transport.polling_grid import PollingGrid, pause
from fedgen_app.transport.registry import TIMEOUTS_UNTIL_LOST, ClientRegistry

OFFLINE = "its node is offline"
NAMES_SHOWN = 6
LOST = "its request or its reply was lost on the way"
MAX_OVERDUE = 2  # a node with so many overdue replies gets no more work, or it would never catch up
FIRST_PROBE_SECONDS, PROBE_GROWTH = 10, 1.5


class ClientGrid(PollingGrid):
    """Client ids follow the registry's order. A push sends one message to each real node."""

    def __init__(self, registry: ClientRegistry) -> None:
        super().__init__(registry.grid.run)
        self.registry, self.federation, self._inner = registry, registry.federation, registry.grid
        self.clients = dict(enumerate(registry.clients.values(), FIRST_NODE_ID))
        self._in_flight: dict[str, tuple[int, list[Message]]] = {}  # by the id of their envelope
        self._arrived: dict[str, Message] = {}  # by the id of the message that they answer
        self._overdue: dict[str, tuple[int, float]] = {}  # a node, and when its reply is lost
        self._probes: dict[str, int] = {}  # the node that each went to
        self._probe_at, self._is_wait_shown = float(FIRST_PROBE_SECONDS), False
        self._refusals: set[str] = set()
        self.cohorts: list[list[str]] = []  # of training sites, if sums are secure
        # Clients that missed the start have been waited for already.
        self._deadlines = {client: 0.0 for client in self.clients if self.absence_reason(client)}

    def get_node_ids(self) -> list[int]:
        return list(self.clients)

    @property
    def nodes_by_name(self) -> dict[str, int]:
        """Return the client ids in order of name, whenever each joined."""
        return dict(sorted((info.name, client) for client, info in self.clients.items()))

    @property
    def training(self) -> dict[str, int]:
        """Return `nodes_by_name` without the unseen sites."""
        ids = self.nodes_by_name.items()
        return {name: client for name, client in ids if not self.clients[client].held_out}

    @property
    def unseen(self) -> set[str]:
        return {info.name for info in self.clients.values() if info.held_out}

    def cohorts_of(self, names: Collection[str]) -> list[list[str]]:
        """Group the sites as they are summed. One that came late joins a cohort by its name."""
        if not self.cohorts:
            return [[name] for name in names]
        known = {name: at for at, cohort in enumerate(self.cohorts) for name in cohort}
        groups: dict[int, list[str]] = defaultdict(list)
        for name in sorted(names):
            groups[known.get(name, derive_seed(0, name) % len(self.cohorts))].append(name)
        return [groups[at] for at in sorted(groups)]

    def policy_of(self, name: str) -> Policy:
        report = self.registry.report_of(name)
        return report.policy if report else Policy()

    def key_of(self, name: str) -> SignedKey:
        report = self.registry.report_of(name)
        assert report
        assert report.key
        return report.key

    def absence_reason(self, client: int) -> str | None:
        """Return why the client cannot be asked anything just now, or None."""
        node = self.registry.node_of.get(self.clients[client].name)
        if node is None:
            return "its node has not connected"
        if node not in self.registry.online:
            return OFFLINE
        if sum(node == late for late, _ in self._overdue.values()) >= MAX_OVERDUE:
            return "its node is still busy with earlier requests"
        return None

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        message_ids = []
        by_node: dict[int, list[Message]] = defaultdict(list)
        for message in messages:
            client = message.metadata.dst_node_id
            if client not in self.clients:
                raise FedGenError(f"A message is addressed to node {client}, which is no client.")
            message_ids.append(assign_message_id(message))
            if reason := self.absence_reason(client):
                self._deliver([message], [Error(ABSENT, reason)])
            else:
                by_node[self.registry.node_of[self.clients[client].name]].append(message)
        packed = {node: self._pack(node, enclosed) for node, enclosed in by_node.items()}
        envelopes = [envelope for envelope, _ in packed.values()]
        accepted = set(self._inner.push_messages(envelopes) if envelopes else ())
        for node, (envelope, enclosed) in packed.items():
            if envelope.metadata.message_id in accepted:
                self._in_flight[envelope.metadata.message_id] = node, enclosed
            else:
                refused = Error(ABSENT, "Flower refused the message to its node")
                self._deliver(enclosed, [refused] * len(enclosed))
        return message_ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        awaited = [*self._in_flight, *self._probes] if self._in_flight else []
        replies = list(self._inner.pull_messages(awaited)) if awaited else []
        for reply in replies:
            # A dead node's error comes from the SuperLink, so its sender does not name the node.
            if sent := self._in_flight.pop(reply.metadata.reply_to_message_id, None):
                node, enclosed = sent
                self._deliver(enclosed, _outcomes(reply, len(enclosed)))
                # A node answers in order, so it has nothing older left to do.
                self._overdue = {key: e for key, e in self._overdue.items() if e[0] != node}
        for reply in replies:
            if probed := self._probes.pop(reply.metadata.reply_to_message_id, None):
                self._give_up_on(probed)
        return [self._arrived.pop(each) for each in message_ids if each in self._arrived]

    def refresh(self) -> None:
        """Between exchanges, drop the replies that are late and see which nodes came or went."""
        now, registry = time.monotonic(), self.registry
        overdue = {key: each for key, each in self._overdue.items() if now < each[1]}
        lost_at = now + TIMEOUTS_UNTIL_LOST * self.federation.round_timeout
        overdue |= {key: (node, lost_at) for key, (node, _) in self._in_flight.items()}
        for stale in self._inner.pull_messages(list(overdue)) if overdue else ():
            overdue.pop(stale.metadata.reply_to_message_id, None)
        self._overdue, self._in_flight, self._arrived = overdue, {}, {}
        self._probes, self._probe_at = {}, FIRST_PROBE_SECONDS

        known = set(registry.node_of)
        for refusal in set(map(str, registry.refresh())) - self._refusals:
            self._refusals.add(refusal)
            print_lines(f"Refused a node: {refusal}")
        for name in sorted(registry.node_of.keys() - known):
            print_lines(f"{name} has joined.")
        self.clients = dict(enumerate(registry.clients.values(), FIRST_NODE_ID))
        absent, deadline = (
            filter(self.absence_reason, self.clients),
            now + self.federation.connect_timeout,
        )
        self._deadlines = {client: self._deadlines.get(client, deadline) for client in absent}

    def wait_for_any(self, clients: Sequence[int]) -> list[int]:
        """Return the first clients to be back. Each has `connect-timeout` from when it left."""
        started, announced = time.monotonic(), False
        while not (back := [client for client in clients if not self.absence_reason(client)]):
            awaited = [client for client in clients if time.monotonic() < self._deadlines[client]]
            if not awaited:
                break
            if not announced:
                seconds = max(self._deadlines[client] for client in awaited) - started
                names = join_limited([self.clients[client].name for client in awaited], NAMES_SHOWN)
                print_lines(f"Waiting up to {seconds:.0f} s for {names} to come back.")
                self._show_wait(f"for {names} to come back")
                announced = True
            pause(started)
            self.refresh()
        self._show_wait("")
        return back

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        replies = super().send_and_receive(messages, timeout=timeout)
        self._show_wait("")
        return replies

    def _while_waiting(self, seconds: float) -> None:
        """Probe the nodes that owe a reply. They answer in order, so that shows a lost message."""
        if not (self._in_flight and self.registry.has_own_data):
            return
        owed = [each for _, enclosed in self._in_flight.values() for each in enclosed]
        names = sorted({self.clients[each.metadata.dst_node_id].name for each in owed})
        kind = owed[-1].metadata.message_type
        self._show_wait(f"for {join_limited(names, NAMES_SHOWN)} to answer {kind}")
        if seconds >= self._probe_at:
            self._probe_at, empty = PROBE_GROWTH * seconds, pack_jobs(self.registry.run_spec, [])
            nodes = sorted({node for node, _ in self._in_flight.values()})
            probes = [self.registry.message(empty, each, MessageType.QUERY) for each in nodes]
            self._inner.push_messages(probes)
            self._probes |= {e.metadata.message_id: e.metadata.dst_node_id for e in probes}

    def _give_up_on(self, node: int) -> None:
        for key in [key for key, each in self._in_flight.items() if each[0] == node]:
            # Its reply may have come since it was last looked for.
            late = next(iter(self._inner.pull_messages([key])), None)
            enclosed = self._in_flight.pop(key)[1]
            lost = [Error(ABSENT, LOST)] * len(enclosed)
            self._deliver(enclosed, _outcomes(late, len(enclosed)) if late else lost)

    def _show_wait(self, what: str) -> None:
        if what or self._is_wait_shown:
            self.registry.on_wait(what)
        self._is_wait_shown = bool(what)

    def _pack(self, node: int, messages: list[Message]) -> tuple[Message, list[Message]]:
        """Return the node's envelope, and its messages in the order of their answers."""
        groups: dict[tuple[object, ...], list[Message]] = defaultdict(list)
        for message in messages:
            records = [(name, id(record)) for name, record in message.content.items()]
            groups[message.metadata.message_type, *records].append(message)
        jobs = []
        for group in groups.values():
            names = [self.clients[message.metadata.dst_node_id].name for message in group]
            jobs.append(Job(group[0].metadata.message_type, group[0].content, names))
        category = jobs[-1].message_type.partition(".")[0]
        enclosed = [message for group in groups.values() for message in group]
        content = pack_jobs(self.registry.run_spec, jobs)
        return self.registry.message(content, node, category), enclosed

    def _deliver(self, messages: list[Message], outcomes: Sequence[Outcome]) -> None:
        for message, outcome in zip(messages, outcomes, strict=True):
            self._arrived[message.metadata.message_id] = Message(outcome, reply_to=message)


def _outcomes(reply: Message, count: int) -> Sequence[Outcome]:
    if reply.has_error() and reply.error.code in UNREACHABLE:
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
