"""These handlers answer the queries of the shortcut audit."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
from flwr.app import Context

from fedgen_app.audit import STAGES
from fedgen_app.common.arrays import Arrays
from fedgen_app.datasets.features.media import Words, words_in
from fedgen_app.datasets.table import Table
from fedgen_app.node.audit_rows import AuditRows
from fedgen_app.node.base import Node, Requests
from fedgen_app.node.release import WithheldError
from fedgen_app.queries.audit import Buckets, NamedBuckets

COMMON = 0.1  # of one class's rows. So a server cannot list a vocabulary by asking for every hash.


def _audit(stage: str, node: Node, _: Context, requests: Requests[Arrays]) -> Iterator[Arrays]:
    from fedgen_app.audit.replies import site_statistics  # it imports scipy

    for client, request in requests:
        if client not in node.audit_rows:
            rows = AuditRows.of(node.sites, client, node.schema, node.settings.data)
            node.audit_rows[client] = rows
        yield site_statistics(stage, node.audit_rows[client].sample(), request)


tokens, profile, scatter, trial, histograms, moments, check = (
    partial(_audit, stage) for stage in STAGES
)


def words(node: Node, _: Context, requests: Requests[Buckets]) -> Iterator[NamedBuckets]:
    if not node.policy.release_audit:
        raise WithheldError("its policy has release-audit = false")
    texts = [each for each in node.schema.features if isinstance(each, Words)]
    for client, request in requests:
        table, asked = node.sites.table(client, "train", node.schema.plan), request.by_feature
        found = {
            e.name: _common_words(node, table, e, asked[e.name]) for e in texts if e.name in asked
        }
        yield NamedBuckets(by_feature=found)


def _common_words(
    node: Node, table: Table, feature: Words, buckets: Collection[int]
) -> dict[int, str]:
    """Name each bucket by its commonest word, if that is common in a class and enough people's."""
    task, wanted = node.schema.task, set(buckets)
    labels = task.stratify(task.encode_targets(table.labels)).tolist()
    people = np.arange(len(table)) if table.groups is None else table.groups
    uses, users, rows = Counter[tuple[str, int]](), defaultdict(set), Counter(labels)
    for text, label, person in zip(table.columns[feature.name], labels, people, strict=True):
        for word in {each for each in words_in(text) if feature.bucket_of(each) in wanted}:
            uses[word, label] += 1
            users[word].add(person)
    return {
        feature.bucket_of(word): word
        for (word, label), count in sorted(uses.items(), key=lambda each: each[::-1])
        if count >= COMMON * rows[label] and len(users[word] - {-1}) >= node.min_cell
    }
