"""A node lists its clients in reply to this query, the only one that is addressed to a node."""

from typing import Annotated

from pydantic import BaseModel, Field

from fedgen_app.queries.base import Empty, Query, Release


class ClientInfo(BaseModel):
    name: str
    held_out: bool  # an unseen site, which only ever tests
    rows: dict[str, int]  # by split; empty until its node has reported
    notices: list[str] = []  # on how its files were read
    fingerprint: str = ""  # of its files
    is_final: bool = True  # whether `rows` are split under the agreed plan

    def may_have(self, split: str) -> bool:
        return self.rows.get(split, 1) > 0


class NodeReport(BaseModel):
    nodes_expected: int | None  # that share the server's files; None if it has data of its own
    clients: list[ClientInfo]
    known_as: list[str] = []  # what else the settings call it: a skipped client, or a file
    public_key: Annotated[str, Field(pattern=r"^([0-9a-f]{64})?$")] = ""


LIST_CLIENTS = Query("query.clients", Release.PER_SITE, Empty, NodeReport, for_unseen_sites=True)
