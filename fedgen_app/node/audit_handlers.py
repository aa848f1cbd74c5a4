"""These handlers answer the three queries of the shortcut audit."""

from collections.abc import Iterator
from functools import partial

from flwr.app import Context

from fedgen_app.audit import STAGES
from fedgen_app.common.arrays import Arrays
from fedgen_app.node.audit_rows import AuditRows
from fedgen_app.node.base import Node, Requests


def _audit(stage: str, node: Node, _: Context, requests: Requests[Arrays]) -> Iterator[Arrays]:
    from fedgen_app.audit.measure import site_statistics  # it imports scipy

    for client, request in requests:
        rows = node.audit_rows.pop(client, None)
        rows = rows or AuditRows.of(node.sites, client, node.schema, node.settings.data)
        if stage != STAGES[-1]:
            node.audit_rows[client] = rows
        yield site_statistics(stage, rows.sample(), request)


profile, scatter, trial = (partial(_audit, stage) for stage in STAGES)
