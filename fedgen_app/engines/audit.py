"""Run only the audit in this process, with the same queries as in a run and no training."""

from contextlib import closing
from typing import Any

from fedgen_app.builders.audit_inputs import audit_features
from fedgen_app.client_app import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.sites import Sites
from fedgen_app.engines.preflight import check_before_start
from fedgen_app.node.simulated import sharing_sites
from fedgen_app.server.protection import Protection
from fedgen_app.server.schema_agreement import agree_schema, connect, publish
from fedgen_app.strategies.shortcut_audit import audit_sites, audit_tokens, token_indices
from fedgen_app.transport.local_grid import LocalGrid


def audit_locally(settings: Settings) -> dict[str, Any]:
    if settings.privacy.epsilon:
        raise FedGenError("The audit has no differential privacy. Set privacy.epsilon=null for it.")
    nodes = LocalGrid(app)
    with (
        closing(Sites(settings.data, settings.seed, device=settings.device)) as sites,
        sharing_sites(sites, nodes.run.run_id),
    ):
        check_before_start(settings, sites)
        grid = connect(nodes, settings, Protection())
        schema = agree_schema(grid, settings).schema
        terms = audit_features(schema), settings.fedgen, settings.data.min_count
        if tokens := audit_tokens(grid, *terms):
            publish(grid.registry, schema.without_tokens(token_indices(tokens)))
        return audit_sites(grid, *terms, tokens)
