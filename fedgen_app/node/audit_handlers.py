"""A site's replies to the three queries of the shortcut audit."""

from collections.abc import Iterator
from functools import partial

from flwr.app import Context

from fedgen_app.audit import STAGES
from fedgen_app.common.arrays import Arrays
from fedgen_app.node.requests import ClientRequest
from fedgen_app.node.simulated import SimulatedNode


def _statistics(
    stage: str, node: SimulatedNode, context: Context, requests: list[ClientRequest[Arrays]]
) -> Iterator[Arrays]:
    from fedgen_app.audit.measure import site_statistics  # it brings scipy

    for client, request in requests:
        rows = node.audit_rows(client, last_use=stage == STAGES[-1])
        yield site_statistics(stage, rows.sample(), request)


profile, scatter, trial = (partial(_statistics, stage) for stage in STAGES)
