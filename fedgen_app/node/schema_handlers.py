"""These handlers answer while the schema is agreed: profiles, sketches, statistics and checks."""

import os
from collections.abc import Iterator
from contextlib import suppress

from flwr.app import Context
from pydantic import BaseModel

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets import pooling
from fedgen_app.datasets.columns.profiles import ColumnReport
from fedgen_app.datasets.overlap import KEY_BYTES, SiteSketches
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.questions import Findings
from fedgen_app.datasets.sites import SiteCheck
from fedgen_app.datasets.statistics import SiteStatistics
from fedgen_app.node.base import Node, Requests, by_request
from fedgen_app.node.keyring import Keyring
from fedgen_app.privacy.identity import SignedKey, verify
from fedgen_app.privacy.sealing import seal, unseal
from fedgen_app.queries.schema import CheckRequest, ProfileRequest, SketchRequest

HASHING_KEY = "hashing key"


class _SharedKey(BaseModel):
    """The signature keeps the server from handing out a key of its own, and reversing hashes."""

    sender: SignedKey
    sealed: str
    signature: str


def profile_columns(
    node: Node, context: Context, requests: Requests[ProfileRequest]
) -> Iterator[ColumnReport]:
    for client, request in requests:
        report = node.sites.profile_columns(client)
        if request.readers:
            sealed = _draw_hashing_key(node.keyring(context), request.readers)
            report = report.model_copy(update={"sealed_key": sealed})
        yield report


def sketch(
    node: Node, context: Context, requests: Requests[SketchRequest]
) -> Iterator[SiteSketches]:
    for request, clients in by_request(requests):
        key = _hashing_key(node, request.sealed_key, context)
        for client in clients:
            yield SiteSketches(node.sites.sketch(client, request.columns, key) if key else {})


def describe(node: Node, context: Context, requests: Requests[Plan]) -> Iterator[SiteStatistics]:
    for client, plan in requests:
        statistics = node.sites.statistics(client, plan, node.settings.model.raw_windows)
        node.log(statistics.findings.questions)
        yield statistics
    node.sites.clear_reports([each.client for each in requests])


def outline(node: Node, context: Context, requests: Requests[Plan]) -> Iterator[SiteStatistics]:
    for client, plan in requests:
        statistics = node.sites.statistics(client, plan, node.settings.model.raw_windows)
        node.log(statistics.findings.questions)
        yield pooling.outline(statistics, node.min_cell, node.policy.release_checks)


def scaling(node: Node, context: Context, requests: Requests[pooling.Layout]) -> Iterator[Arrays]:
    for client, layout in requests:
        yield layout.terms(
            node.sites.statistics(client, layout.plan, node.settings.model.raw_windows)
        )


def check(node: Node, context: Context, requests: Requests[CheckRequest]) -> Iterator[SiteCheck]:
    """Compare each unseen site with the training sites, and encode the rows if asked to."""
    for request, clients in by_request(requests):
        schema = node.schema.model_copy(update={"references": request.references})
        key = _hashing_key(node, request.sealed_key, context)
        for client in clients:
            result = node.sites.check(client, schema, key)
            node.log(result.findings.questions)
            if not node.policy.release_checks:
                result.findings = Findings(questions=node.shareable(result.findings.questions))
            if not result.findings.questions:
                result.split_record = node.split_record(client)
            if request.encode and not result.findings.questions:
                node.encode_all_splits(client)
            yield result


def _draw_hashing_key(keyring: Keyring, readers: list[SignedKey]) -> str:
    label, keys = (HASHING_KEY, keyring.run), [each.key for each in filter(keyring.trusts, readers)]
    sealed = seal(os.urandom(KEY_BYTES), keys, label).hex()
    sender, signature = keyring.signed(keyring.secret), keyring.identity.sign([*label, sealed])
    return _SharedKey(sender=sender, sealed=sealed, signature=signature).model_dump_json()


def _hashing_key(node: Node, text: str, context: Context) -> bytes | None:
    """Return None on a node that has come late or may not use it, which then sends no sketch."""
    if not (text and node.policy.release_checks):
        return None
    keyring, shared = node.keyring(context), _SharedKey.model_validate_json(text)
    label, sender = (HASHING_KEY, keyring.run), shared.sender
    if keyring.trusts(sender) and verify(
        sender.identity, shared.signature, [*label, shared.sealed]
    ):
        with suppress(FedGenError):
            return unseal(bytes.fromhex(shared.sealed), keyring.secret, label)
    return None
