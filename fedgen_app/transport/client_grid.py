"""A Grid that shows each client as a node, however the real nodes share the clients out."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from flwr.app import Error, Message
from flwr.serverapp import Grid

from fedgen_app.errors import FedGenError, describe
from fedgen_app.transport.flower_internals import FIRST_NODE_ID, assign_message_id
from fedgen_app.transport.jobs import Briefing, Job, Outcome, pack_jobs, unpack_outcomes
from fedgen_app.transport.polling_grid import PollingGrid
from fedgen_app.transport.roster import Client


class ClientGrid(PollingGrid):
    """Node ids follow the order of `clients`. A push sends one message to each real node."""

    def __init__(self, inner: Grid, clients: Sequence[Client], briefing: Briefing) -> None:
        super().__init__(inner.run)
        self.briefing = briefing
        self.members = {node: each.member for node, each in enumerate(clients, FIRST_NODE_ID)}
        self._hosts = {node: each.host for node, each in enumerate(clients, FIRST_NODE_ID)}
        self._inner = inner
        self._in_flight: dict[str, list[Message]] = {}  # by the id of their envelope
        self._arrived: dict[str, Message] = {}  # by the id of the message that they answer

    def get_node_ids(self) -> list[int]:
        return list(self.members)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        message_ids = []
        by_host: dict[int, list[Message]] = defaultdict(list)
        for message in messages:
            node = message.metadata.dst_node_id
            if node not in self._hosts:
                raise FedGenError(f"A message is addressed to node {node}, which is no client.")
            by_host[self._hosts[node]].append(message)
            message_ids.append(assign_message_id(message))
        sealed = [self._seal(host, enclosed) for host, enclosed in by_host.items()]
        accepted = set(self._inner.push_messages([envelope for envelope, _ in sealed]))
        for envelope, enclosed in sealed:
            if envelope.metadata.message_id in accepted:
                self._in_flight[envelope.metadata.message_id] = enclosed
            else:
                self._settle(enclosed, ["Flower refused the message to its node"] * len(enclosed))
        return message_ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        for reply in self._inner.pull_messages(list(self._in_flight)) if self._in_flight else ():
            # A dead node's error comes from the SuperLink, so its sender tells nothing.
            if enclosed := self._in_flight.pop(reply.metadata.reply_to_message_id, None):
                self._settle(enclosed, _outcomes(reply, len(enclosed)))
        return [self._arrived.pop(each) for each in message_ids if each in self._arrived]

    def forget_unanswered(self) -> None:
        """Stop listening for what missed its deadline, so that late replies do not pile up."""
        self._in_flight.clear()
        self._arrived.clear()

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
        return Message(pack_jobs(self.briefing, jobs), host, category), enclosed

    def _settle(self, messages: list[Message], outcomes: Sequence[Outcome]) -> None:
        for message, outcome in zip(messages, outcomes, strict=True):
            self._arrived[message.metadata.message_id] = (
                Message(Error(code=0, reason=outcome), reply_to=message)
                if isinstance(outcome, str)
                else Message(outcome, reply_to=message)
            )


def _outcomes(reply: Message, count: int) -> Sequence[Outcome]:
    if reply.has_error():
        return [f"its node failed: {reply.error.reason}"] * count
    try:
        outcomes = unpack_outcomes(reply.content)
    except (LookupError, TypeError, ValueError) as error:
        return [f"its node's reply is unreadable: {describe(error)}"] * count
    if len(outcomes) != count:
        return [f"its node gave {len(outcomes)} answers to {count} messages"] * count
    return outcomes
