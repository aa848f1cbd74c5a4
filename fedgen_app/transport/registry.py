"""Which clients exist, and which node hosts each. Nodes may come and go throughout a run."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from flwr.app import Error, Message
from flwr.serverapp import Grid

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import print_lines
from fedgen_app.common.normalize import name_key
from fedgen_app.config.settings import FederationSettings
from fedgen_app.queries.base import decode
from fedgen_app.queries.clients import LIST_CLIENTS, ClientInfo, NodeReport
from fedgen_app.transport.flower_internals import OUT_OF_REACH
from fedgen_app.transport.jobs import RunSpec, pack_jobs, unpack_outcomes

# A key that is registered with this before a client's name serves that client alone.
KEY_FOR = "fedgen client "
SECONDS_UNTIL_ASKED_AGAIN = 60


class ClientRegistry:
    """`known` are the members of a resumed run. Members keep their order, and never leave."""

    def __init__(
        self,
        grid: Grid,
        run_spec: RunSpec,
        federation: FederationSettings,
        known: Sequence[ClientInfo] = (),
    ) -> None:
        self.grid = grid
        self.run_spec = run_spec
        self.references = ""
        self.federation = federation
        self.members = {member.name: member for member in known}
        self.hosts: dict[str, int] = {}
        self.reports: dict[int, NodeReport] = {}  # of the nodes that were admitted
        self.online: set[int] = set()
        self._questions: dict[str, int] = {}
        self._ask_after: dict[int, float] = {}

    @property
    def has_own_data(self) -> bool:
        return any(report.nodes_expected is None for report in self.reports.values())

    @property
    def silent(self) -> set[int]:
        """Connected nodes that have yet to say who they are."""
        return self.online & set(self._questions.values())

    def refresh(self) -> list[str]:
        """Greet new nodes and admit those that have answered, without waiting. Gives refusals."""
        self.online = set(self.grid.get_node_ids())
        self._greet()
        refusals = []
        for reply in self.grid.pull_messages(list(self._questions)) if self._questions else ():
            node = self._questions.pop(reply.metadata.reply_to_message_id)
            if reply.has_error() and reply.error.code in OUT_OF_REACH:
                self._ask_after.pop(node, None)
            elif node not in self.reports:
                # Its owner may mend it meanwhile, or the node whose place it wants may lapse.
                self._ask_after[node] = time.monotonic() + SECONDS_UNTIL_ASKED_AGAIN
                try:
                    self._admit(node, _read_report(reply, node))
                except FedGenError as refusal:
                    refusals.append(str(refusal))
        return refusals

    def _greet(self) -> None:
        now = time.monotonic()
        strangers = sorted(self.online - self.reports.keys())
        if nodes := [node for node in strangers if now >= self._ask_after.get(node, -math.inf)]:
            run_spec = replace(self.run_spec, references=self.references)
            questions = [
                Message(pack_jobs(run_spec, []), node, LIST_CLIENTS.name) for node in nodes
            ]
            accepted = set(self.grid.push_messages(questions))
            for node, question in zip(nodes, questions, strict=True):
                self._ask_after[node] = now + self.federation.connect_timeout
                if question.metadata.message_id in accepted:
                    self._questions[question.metadata.message_id] = node

    def _admit(self, node: int, report: NodeReport) -> None:
        own = report.nodes_expected is None
        if any((other.nodes_expected is None) != own for other in self.reports.values()):
            raise FedGenError(
                f"Node {node} and another do not match: one names its client and data, and one "
                "has a partition-id. Configure all the nodes in one way."
            )
        names = [member.name for member in report.members]
        if own and (owner := self._owner_of_key(node)) and names not in ([], [owner]):
            raise FedGenError(
                f"A node calls itself {names[0]}, but has the key of {owner}. Correct client in "
                "its node config."
            )
        counts = Counter(names)
        for member in report.members:
            host = self.hosts.get(member.name)
            if host in self.online or counts[member.name] > 1:
                fix = "client name" if own else "partition-id"
                raise FedGenError(
                    f"Two nodes host {member.name}: {host or node} and {node}. "
                    f"Give each node its own {fix}."
                )
            self._check_rows(member)
            self._check_unchanged(member)
        self.reports[node] = report
        for member in report.members:
            self.reports.pop(self.hosts.get(member.name, -1), None)
        # One that was expected in another spelling gives up its place.
        spelt = {name_key(name): name for name in names}
        self.members = {
            name if member.rows else spelt.get(name_key(name), name): member
            for name, member in self.members.items()
        }
        self.members |= {member.name: member for member in report.members}
        self.hosts |= dict.fromkeys(names, node)

    def _owner_of_key(self, node: int) -> str | None:
        for each in self.grid.get_nodes():
            if each.node_id == node and each.name.startswith(KEY_FOR):
                return each.name.removeprefix(KEY_FOR)
        return None

    def _check_rows(self, member: ClientInfo) -> None:
        rows, most = member.rows, self.federation.max_rows
        if (
            rows.keys() != {"train", "validation", "test"}
            or min(rows.values()) < 0
            or sum(rows.values()) > most
        ):
            raise FedGenError(
                f"{member.name} claims these rows: {rows}. If that is true, raise "
                f"federation.max-rows from {most:,}."
            )

    def _check_unchanged(self, member: ClientInfo) -> None:
        known = self.members.get(member.name)
        if known is None or not known.rows:
            return
        same_files = known.fingerprint == member.fingerprint
        same_rows = same_files and (known.rows == member.rows or known.is_final != member.is_final)
        if (
            same_files
            and known.fingerprint
            and not (same_rows or known.held_out or member.held_out)
        ):
            raise FedGenError(
                f"The files of {member.name} now read as other rows than when the run began, as "
                "after an upgrade that skips a row of totals. Start a new run."
            )
        if known.held_out != member.held_out or not (same_rows or known.held_out):
            raise FedGenError(
                f"The training data has changed since the run began, at {member.name}. Restore "
                "it, or start a new run."
            )
        if not same_rows:  # which is how a bad test file is mended
            print_lines(f"Note: the test data of {member.name} has changed since the run began.")


def _read_report(reply: Message, node: int) -> NodeReport:
    if reply.has_error():
        raise FedGenError(f"Node {node} could not list its clients: {reply.error.reason}")
    try:
        [outcome] = unpack_outcomes(reply.content)
        if isinstance(outcome, Error):
            raise FedGenError(outcome.reason)
        return decode(NodeReport, outcome)
    except (LookupError, TypeError, ValueError):
        raise FedGenError(f"Node {node} gave an unreadable list of its clients.") from None
