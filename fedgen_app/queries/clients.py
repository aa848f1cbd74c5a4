"""A node lists its clients in reply to this query, the only one that is addressed to a node."""

from pydantic import BaseModel

from fedgen_app.config.privacy import Policy
from fedgen_app.privacy.identity import SignedKey
from fedgen_app.queries.base import Empty, Query, Release


class ClientInfo(BaseModel):
    name: str
    held_out: bool  # an unseen site, which only ever tests
    rows: dict[str, int]  # by split; empty until its node has reported
    notices: list[str] = []  # on how its files were read
    fingerprint: str = ""  # of its files
    is_final: bool = True  # whether `rows` are split under the agreed plan
    split_record: str = ""  # the name under which the site keeps its rows' splits

    def may_have(self, split: str) -> bool:
        return self.rows.get(split, 1) > 0


class NodeReport(BaseModel):
    nodes_expected: int | None  # that share the server's files; None if it has data of its own
    clients: list[ClientInfo]
    known_as: list[str] = []  # what else the settings call it: a skipped client, or a file
    sitting_out: dict[str, str] = {}  # why, for each client that its policy keeps out
    key: SignedKey | None = None  # for this run
    policy: Policy = Policy()
    shows_updates: bool = True  # whether it sends them without secure aggregation


LIST_CLIENTS = Query(
    "query.clients",
    Release.PER_SITE,
    Empty,
    NodeReport,
    contents="the site's name, policy and public keys and, unless privacy.epsilon is set, its "
    "numbers of rows, a hash of its files and notices on how they were read",
    for_unseen_sites=True,
)
