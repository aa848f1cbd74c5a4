"""The rows that a training site audits: its training and validation rows, never its test rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedgen_app.audit.disclosure import in_large_cells, shareable_rows
from fedgen_app.audit.sample import Array, Sample
from fedgen_app.builders.audit_inputs import audited_inputs
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.sites import Sites
from fedgen_app.datasets.table import Split, Table, rows_of

AUDITED: tuple[Split, ...] = ("train", "validation")
MOST_ROWS, MOST_NUMBERS = 20_000, 2**24  # of a site, shared evenly among its classes
FEWEST_CLASS_ROWS = 50  # to which that may thin a class

MOST_BLOCKS, BLOCK_ROWS, BLOCK_ROWS_PER_CLASS = 4, 60, 15
KEPT_IN_BLOCKS = 0.9  # of the rows: a class that is small within a block takes no part there
FEWEST_RECORDINGS = 4
OVERLAPS_PER_CLUSTER = 4


@dataclass(frozen=True)
class AuditRows:
    """In compact form, which is small enough to keep between the exchanges."""

    schema: Schema
    parts: list[list[Any]]  # by split, then by feature
    outline: Sample  # all but the inputs

    @classmethod
    def of(cls, sites: Sites, client: str, schema: Schema, data: DataSettings) -> "AuditRows":
        tables = [sites.table(client, split, schema.plan) for split in AUDITED]
        split_of = np.repeat(range(len(tables)), [len(table) for table in tables])
        task = schema.task
        labels = task.stratify(np.concatenate([task.encode_targets(t.labels) for t in tables]))
        holders = _holders(tables, split_of)
        rows = np.flatnonzero(shareable_rows(labels, holders, split_of == 0, data.min_count))
        class_rows = np.bincount(labels[rows], minlength=task.strata)
        clusters, times = _clusters(tables, data), _joined(tables, lambda table: table.times)
        most = min(MOST_ROWS, MOST_NUMBERS // schema.row_shape[-1])
        rows = rows[_thinned(labels[rows], holders[rows], most)]
        blocks = _blocks(
            None if times is None else times[rows], labels[rows], holders[rows], data.min_count
        )
        parts = []
        for split, table in enumerate(tables):
            if len(own := rows[split_of[rows] == split] - np.count_nonzero(split_of < split)):
                parts.append(schema.prepare(rows_of(table.columns, own)).parts)
        nothing = np.empty(0)
        outline = Sample(
            nothing,
            nothing,
            nothing,
            labels[rows],
            class_rows,
            holders[rows],
            clusters[rows],
            blocks,
            data.min_count,
        )
        return cls(schema, parts, outline)

    def sample(self) -> Sample:
        if not self.parts:
            return self.outline
        inputs, widths, roles = audited_inputs(self.schema, self.parts)
        return replace(self.outline, inputs=inputs, widths=widths, roles=roles)


def _joined(tables: list[Table], field: Callable[[Table], Array | None]) -> Array | None:
    parts = [field(table) for table in tables]
    return None if parts[0] is None else np.concatenate(parts)  # type: ignore[arg-type]


def _holders(tables: list[Table], split_of: Array) -> Array:
    groups, rows = _joined(tables, lambda table: table.groups), np.arange(len(split_of))
    if groups is None:
        return rows
    # Windows are numbered within their split, and people across all.
    return (
        groups
        if tables[0].by_people or tables[0].recordings is None
        else np.where(groups < 0, -1, rows)
    )


def _clusters(tables: list[Table], data: DataSettings) -> Array:
    """People or recordings, or failing those, runs of rows that follow one another."""
    sources = _joined(tables, lambda table: table.groups if table.by_people else table.recordings)
    if sources is not None and (
        tables[0].by_people or len(np.unique(sources)) >= FEWEST_RECORDINGS
    ):
        return sources
    count, times = sum(map(len, tables)), _joined(tables, lambda table: table.times)
    keys = [key for key in (times, sources) if key is not None]
    ranks = np.lexsort(keys).argsort() if keys else np.arange(count)
    return ranks // max(math.isqrt(count), OVERLAPS_PER_CLUSTER * data.window.overlap)


def _thinned(labels: Array, holders: Array, most: int) -> Array:
    """Rows at even steps through each large class. A rare class keeps all of its own."""
    if len(labels) <= most:
        return np.arange(len(labels))
    classes = np.unique(labels)
    share, kept = max(most // len(classes), FEWEST_CLASS_ROWS), []
    for label in classes:
        rows = np.flatnonzero(labels == label)
        if len(rows) > share:
            rows = rows[holders[rows] >= 0]
            # Taking the first row of each holder too leaves as many holders behind a figure.
            firsts = np.unique(holders[rows], return_index=True)[1][:FEWEST_CLASS_ROWS]
            rows = rows[np.union1d(np.arange(share) * len(rows) // share, firsts)]
        kept.append(rows)
    return np.sort(np.concatenate(kept))


def _blocks(times: Array | None, labels: Array, holders: Array, floor: int) -> Array:
    """Stretches of time with equally many rows. Rows of one time stay together."""
    if times is not None and len(labels):
        size = max(BLOCK_ROWS, BLOCK_ROWS_PER_CLASS * len(np.unique(labels)))
        ranks = np.searchsorted(np.sort(times), times)
        for count in range(min(len(labels) // size, MOST_BLOCKS), 1, -1):
            blocks = ranks * count // len(times)
            if in_large_cells(labels * count + blocks, holders, floor).mean() >= KEPT_IN_BLOCKS:
                return blocks
    return np.zeros(len(labels), dtype=np.int64)
