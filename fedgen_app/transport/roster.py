"""Finding out which clients exist, and which node hosts each."""

import time
from dataclasses import dataclass

from flwr.app import Message
from flwr.serverapp import Grid
from pydantic import BaseModel

from fedgen_app.errors import FedGenError
from fedgen_app.transport.envelope import unpack
from fedgen_app.transport.jobs import Briefing, pack_jobs
from fedgen_app.transport.polling_grid import pause

ROSTER = "query.roster"


class Member(BaseModel):
    name: str
    held_out: bool  # an unseen site, which only ever tests
    rows: dict[str, int]  # by split
    notices: list[str] = []  # on how its files were read


class NodeReport(BaseModel):
    nodes_expected: int
    members: list[Member]


@dataclass(frozen=True)
class Client:
    member: Member
    host: int


def gather_roster(grid: Grid, briefing: Briefing, timeout: float) -> list[Client]:
    """Every client, sorted by name. A run may begin with no node in sight, so this waits."""
    started = time.monotonic()
    asked: set[int] = set()
    unanswered: dict[str, int] = {}
    reports: dict[int, NodeReport] = {}
    while True:
        if newcomers := sorted(set(grid.get_node_ids()) - asked):
            queries = [Message(pack_jobs(briefing, []), node, ROSTER) for node in newcomers]
            grid.push_messages(queries)
            unanswered |= {each.metadata.message_id: each.metadata.dst_node_id for each in queries}
            asked.update(newcomers)
        for reply in grid.pull_messages(list(unanswered)) if unanswered else ():
            node = unanswered.pop(reply.metadata.reply_to_message_id)
            reports[node] = _read_report(reply, node)
        expected = max((report.nodes_expected for report in reports.values()), default=1)
        if len(reports) >= expected:
            return _clients(reports)
        if time.monotonic() - started >= timeout:
            raise FedGenError(
                f"After {timeout:g} s, {len(asked)} nodes had connected and {len(reports)} had "
                f"answered, of {expected if reports else 'at least 1'} expected. "
                "Start the others, or raise federation.connect-timeout."
            )
        pause(started)


def _read_report(reply: Message, node: int) -> NodeReport:
    if reply.has_error():
        raise FedGenError(f"Node {node} could not list its clients: {reply.error.reason}")
    answer, _ = unpack(reply.content)
    if isinstance(answer, str):
        raise FedGenError(answer)
    return NodeReport.model_validate(answer)


def _clients(reports: dict[int, NodeReport]) -> list[Client]:
    clients: dict[str, Client] = {}
    for node, report in reports.items():
        for member in report.members:
            if member.name in clients:
                raise FedGenError(
                    f"Two nodes host {member.name}. Give each node its own partition-id."
                )
            clients[member.name] = Client(member, node)
    return [clients[name] for name in sorted(clients)]
