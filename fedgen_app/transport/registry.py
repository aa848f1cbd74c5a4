"""The registry knows the clients and each one's node. Nodes may come and go throughout a run."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from flwr.app import DEFAULT_TTL, Error, Message, RecordDict
from flwr.serverapp import Grid

from fedgen_app.common.errors import FedGenError, WriteError
from fedgen_app.common.formatting import print_lines
from fedgen_app.common.normalize import name_key
from fedgen_app.config.settings import FederationSettings
from fedgen_app.privacy.identity import SignedKey
from fedgen_app.queries.base import decode
from fedgen_app.queries.clients import LIST_CLIENTS, ClientInfo, NodeReport
from fedgen_app.transport.flower_internals import UNREACHABLE
from fedgen_app.transport.jobs import CANNOT_WRITE, RunSpec, pack_jobs, unpack_outcomes

# A key that is registered with this before a client's name serves that client alone.
KEY_NAME_PREFIX = "fedgen client "
RETRY_SECONDS = 60

ASK_AGAIN_SECONDS = 60
TIMEOUTS_UNTIL_LOST = 3  # times `round-timeout`, after which a late reply no longer counts

Clients = Sequence[ClientInfo]


class ClientRegistry:
    """Clients keep their order, and never leave. `known` are those of a resumed run."""

    def __init__(
        self, grid: Grid, spec: RunSpec, federation: FederationSettings, known: Clients = ()
    ) -> None:
        self.grid, self.run_spec, self.federation = grid, spec, federation
        self.references = ""
        self.on_wait: Callable[[str], None] = lambda what: None  # is told "" once a wait is over
        self.clients = {client.name: client for client in known}
        self.node_of: dict[str, int] = {}  # by client name
        self.reports: dict[int, NodeReport] = {}  # of the nodes that were admitted
        self.online: set[int] = set()
        self._pending: dict[str, int] = {}  # the node that each unanswered query went to
        self._ask_after: dict[int, float] = {}

    @property
    def has_own_data(self) -> bool:
        return any(report.nodes_expected is None for report in self.reports.values())

    @property
    def unanswered(self) -> set[int]:
        """Return the connected nodes that have yet to list their clients."""
        return (self.online - self.reports.keys()) & set(self._pending.values())

    @property
    def sitting_out(self) -> dict[str, str]:
        """Return why each client that its policy keeps out of the run sits out."""
        return dict(
            sorted(each for own in self.reports.values() for each in own.sitting_out.items())
        )

    @property
    def keys(self) -> list[SignedKey]:
        return [each.key for each in self.reports.values() if each.key]

    def message(self, content: RecordDict, node: int, kind: str) -> Message:
        """Address a real node. The message lasts as long as anything waits for its reply."""
        waits = TIMEOUTS_UNTIL_LOST * self.federation.round_timeout, self.federation.connect_timeout
        return Message(content, node, kind, ttl=DEFAULT_TTL + max(waits))

    def report_of(self, client: str) -> NodeReport | None:
        return self.reports.get(self.node_of.get(client, -1))

    def refresh(self) -> list[FedGenError]:
        """Query new nodes, admit those that have answered, and return refusals. Do not wait."""
        self.online = set(self.grid.get_node_ids())
        self._query_new_nodes()
        refusals = []
        for reply in self.grid.pull_messages(list(self._pending)) if self._pending else ():
            node = self._pending.pop(reply.metadata.reply_to_message_id)
            if reply.has_error() and reply.error.code in UNREACHABLE:
                self._ask_after.pop(node, None)
            elif node not in self.reports:
                # Its owner may fix it meanwhile, or the node that it would replace may go.
                self._ask_after[node] = time.monotonic() + RETRY_SECONDS
                try:
                    self._admit(node, _read_report(reply, node))
                except FedGenError as refusal:
                    refusals.append(refusal)
        return refusals

    def _query_new_nodes(self) -> None:
        now = time.monotonic()
        unknown = sorted(self.online - self.reports.keys())
        if nodes := [node for node in unknown if now >= self._ask_after.get(node, -math.inf)]:
            run_spec = replace(self.run_spec, references=self.references)
            queries = [self.message(pack_jobs(run_spec, []), n, LIST_CLIENTS.name) for n in nodes]
            accepted = set(self.grid.push_messages(queries))
            for node, query in zip(nodes, queries, strict=True):
                # The query may be lost, and the node be there all the same.
                self._ask_after[node] = now + min(
                    self.federation.connect_timeout, ASK_AGAIN_SECONDS
                )
                if query.metadata.message_id in accepted:
                    self._pending[query.metadata.message_id] = node

    def _admit(self, node: int, report: NodeReport) -> None:
        own = report.nodes_expected is None
        if any((each.nodes_expected is None) != own for each in self.reports.values()):
            raise FedGenError(
                f"Node {node} and another do not match: one names its client and data, and one "
                "has a partition-id. Configure all the nodes in one way."
            )
        names = [client.name for client in report.clients]
        if own and (owner := self._owner_of_key(node)) and names not in ([], [owner]):
            raise FedGenError(
                f"A node calls itself {names[0]}, but has the key of {owner}. Correct client in "
                "its node config."
            )
        if not (report.key and report.key.is_valid(self.run_spec.run)):
            raise FedGenError(f"Node {node} has not signed its key for this run.")
        counts = Counter(names)
        for client in report.clients:
            other = self.node_of.get(client.name)
            if other in self.online or counts[client.name] > 1:
                fix = "client name" if own else "partition-id"
                raise FedGenError(
                    f"Two nodes host {client.name}: {other or node} and {node}. "
                    f"Give each node its own {fix}."
                )
            before = self.report_of(client.name)
            if own and before and before.key and before.key.identity != report.key.identity:
                raise FedGenError(
                    f"{client.name} has a new identity key, which the other sites would refuse. "
                    "Restore its state-dir, or have them accept the key and resume the run."
                )
            self._check_rows(client)
            self._check_unchanged(client)
        self.reports[node] = report
        for client in report.clients:
            self.reports.pop(self.node_of.get(client.name, -1), None)
        # A client that was expected under another spelling is renamed, and keeps its position.
        by_key = {name_key(name): name for name in names}
        self.clients = {
            name if client.rows else by_key.get(name_key(name), name): client
            for name, client in self.clients.items()
        }
        self.clients |= {client.name: client for client in report.clients}
        self.node_of |= dict.fromkeys(names, node)
        for name in report.sitting_out:  # it may have been expected
            if name in self.clients and not self.clients[name].rows:
                print_lines(f"Note: {name} sits out: {report.sitting_out[name]}.")

    def _owner_of_key(self, node: int) -> str | None:
        for each in self.grid.get_nodes():
            if each.node_id == node and each.name.startswith(KEY_NAME_PREFIX):
                return each.name.removeprefix(KEY_NAME_PREFIX)
        return None

    def _check_rows(self, client: ClientInfo) -> None:
        rows, limit = client.rows, self.federation.max_rows
        has_all_splits = rows.keys() == {"train", "validation", "test"}
        if not has_all_splits or min(rows.values()) < 0 or sum(rows.values()) > limit:
            raise FedGenError(
                f"{client.name} claims these rows: {rows}. If that is true, raise "
                f"federation.max-rows from {limit:,}."
            )

    def _check_unchanged(self, client: ClientInfo) -> None:
        known = self.clients.get(client.name)
        if known is None or not known.rows:
            return
        same_files = known.fingerprint == client.fingerprint
        same_rows = same_files and (known.rows == client.rows or known.is_final != client.is_final)
        is_training = not (known.held_out or client.held_out)
        if is_training and same_files and known.fingerprint and not same_rows:
            raise FedGenError(
                f"The files of {client.name} now read as other rows than when the run began, as "
                "after an upgrade that skips a row of totals. Start a new run."
            )
        if known.held_out != client.held_out or not (same_rows or known.held_out):
            raise FedGenError(
                f"The training data has changed since the run began, at {client.name}. Restore "
                "it, or start a new run."
            )
        if not same_rows:  # which is how a bad test file is fixed
            print_lines(f"Note: the test data of {client.name} has changed since the run began.")


def _read_report(reply: Message, node: int) -> NodeReport:
    if reply.has_error():
        raise FedGenError(f"Node {node} could not list its clients: {reply.error.reason}")
    try:
        [outcome] = unpack_outcomes(reply.content)
        if isinstance(outcome, Error):
            raise (WriteError if outcome.code == CANNOT_WRITE else FedGenError)(outcome.reason)
        return decode(NodeReport, outcome)
    except (LookupError, TypeError, ValueError):
        raise FedGenError(f"Node {node} gave an unreadable list of its clients.") from None
