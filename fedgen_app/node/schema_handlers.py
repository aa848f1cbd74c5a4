"""These handlers answer while the schema is agreed: profiles, sketches, statistics and checks."""

import os
from collections.abc import Iterator
from contextlib import suppress

from flwr.app import ConfigRecord, Context

from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.columns.profiles import ColumnReport
from fedgen_app.datasets.overlap import KEY_BYTES, SiteSketches
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.sites import SiteCheck
from fedgen_app.datasets.statistics import SiteStatistics
from fedgen_app.node.base import Node, Requests, by_request
from fedgen_app.privacy.sealing import new_secret, public_key, seal, unseal
from fedgen_app.queries.records import config_in
from fedgen_app.queries.schema import CheckRequest, ProfileRequest, SketchRequest

PRIVATE_KEY, HASHING_KEY = "fedgen/private-key", "hashing key"


def own_public_key(context: Context) -> str:
    """Return the key to which a site seals this run's hashing key. Flower keeps the other half."""
    if PRIVATE_KEY not in context.state:
        context.state[PRIVATE_KEY] = ConfigRecord({PRIVATE_KEY: new_secret()})
    return public_key(config_in(context.state)[PRIVATE_KEY])


def profile_columns(
    node: Node, context: Context, requests: Requests[ProfileRequest]
) -> Iterator[ColumnReport]:
    for client, request in requests:
        key, label = os.urandom(KEY_BYTES), (HASHING_KEY, context.run_id)
        sealed = seal(key, request.readers, label).hex() if request.readers else ""
        yield node.sites.profile_columns(client).model_copy(update={"sealed_key": sealed})


def sketch(
    node: Node, context: Context, requests: Requests[SketchRequest]
) -> Iterator[SiteSketches]:
    for request, clients in by_request(requests):
        key = _hashing_key(request.sealed_key, context)
        for client in clients:
            yield SiteSketches(node.sites.sketch(client, request.columns, key) if key else {})


def describe(node: Node, context: Context, requests: Requests[Plan]) -> Iterator[SiteStatistics]:
    for client, plan in requests:
        statistics = node.sites.statistics(client, plan, node.settings.model.raw_windows)
        node.log(statistics.findings.questions)
        yield statistics
    node.sites.clear_reports([each.client for each in requests])


def check(node: Node, context: Context, requests: Requests[CheckRequest]) -> Iterator[SiteCheck]:
    """Compare each unseen site with the training sites, and encode the rows if asked to."""
    for request, clients in by_request(requests):
        schema = node.schema.model_copy(update={"references": request.references})
        key = _hashing_key(request.sealed_key, context)
        for client in clients:
            result = node.sites.check(client, schema, key)
            node.log(result.findings.questions)
            if request.encode and not result.findings.questions:
                node.encode_all_splits(client)
            yield result


def _hashing_key(sealed: str, context: Context) -> bytes | None:
    """Return None on a node that has restarted or come late, which then sends no sketch."""
    with suppress(KeyError, FedGenError):
        secret = config_in(context.state)[PRIVATE_KEY]
        return unseal(bytes.fromhex(sealed), secret, [HASHING_KEY, context.run_id])
    return None
