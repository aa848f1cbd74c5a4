"""A training site audits its training and validation rows, and never its test rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedgen_app.audit.disclosure import in_large_cells, shareable_rows
from fedgen_app.audit.sample import Sample
from fedgen_app.builders.audit_inputs import audited_inputs, binning_of
from fedgen_app.common.arrays import Array
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.rows.clusters import cluster_rows, concatenate_known
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.sites import Sites
from fedgen_app.datasets.table import Split, Table, select_rows

AUDITED: tuple[Split, ...] = ("train", "validation")
MAX_ROWS, MAX_VALUES = 20_000, 2**24  # per site, shared evenly among its classes
MIN_CLASS_ROWS = 50  # below which no class is subsampled

MAX_BLOCKS, BLOCK_ROWS, BLOCK_ROWS_PER_CLASS = 4, 60, 15
MIN_COVERAGE = 0.9  # of the rows: a class that is small within a block takes no part there


@dataclass(frozen=True)
class AuditRows:
    """The rows are in compact form, which is small enough to keep between the queries."""

    schema: Schema
    parts: list[list[Any]]  # by split, then by feature
    outline: Sample  # all but the inputs

    @classmethod
    def of(cls, sites: Sites, client: str, schema: Schema, data: DataSettings) -> "AuditRows":
        tables = [sites.table(client, split, schema.plan) for split in AUDITED]
        split_of = np.repeat(range(len(tables)), [len(table) for table in tables])
        task = schema.task
        targets = np.concatenate([task.encode_targets(t.labels) for t in tables if len(t)])
        labels = task.stratify(targets)
        units = _privacy_units(tables, split_of)
        rows = np.flatnonzero(shareable_rows(labels, units, split_of == 0, data.min_count))
        class_rows = np.bincount(labels[rows], minlength=task.strata)
        limit = min(MAX_ROWS, MAX_VALUES // schema.row_shape[-1])
        rows = rows[_subsample(labels[rows], units[rows], limit)]
        times = concatenate_known([table.times for table in tables])
        labels, units, clusters = labels[rows], units[rows], cluster_rows(tables, data)[rows]
        blocks = _time_blocks(None if times is None else times[rows], labels, units, data.min_count)
        parts = []
        for split, table in enumerate(tables):
            if len(own := rows[split_of[rows] == split] - np.count_nonzero(split_of < split)):
                parts.append(schema.prepare(select_rows(table.columns, own)).parts)
        no_inputs = np.empty(0), np.empty(0), np.empty(0)
        outline = Sample(*no_inputs, labels, class_rows, units, clusters, blocks, data.min_count)
        binnings = [binning_of(each, bool(schema.steps)) for each in schema.features]
        quantities = targets[rows, 0] if task.has_quantities else None
        outline = replace(outline, binnings=binnings, quantities=quantities)
        return cls(schema, parts, replace(outline, has_groups=tables[0].by_people))

    def sample(self) -> Sample:
        if not self.parts:
            return self.outline
        inputs, widths, roles = audited_inputs(self.schema, self.parts)
        return replace(self.outline, inputs=inputs, widths=widths, roles=roles)


def _privacy_units(tables: list[Table], split_of: Array) -> Array:
    """Return whom each row counts as for `data.min-count`, or -1 for nobody."""
    groups, rows = concatenate_known([table.groups for table in tables]), np.arange(len(split_of))
    if groups is None:
        return rows
    if tables[0].by_people or tables[0].recordings is None:
        return groups
    return np.where(groups < 0, -1, rows)  # windows are numbered only within their split


def _subsample(labels: Array, units: Array, limit: int) -> Array:
    """Return evenly spaced rows of each large class, and all the rows of a rare class."""
    if len(labels) <= limit:
        return np.arange(len(labels))
    classes = np.unique(labels)
    quota, kept = max(limit // len(classes), MIN_CLASS_ROWS), []
    for label in classes:
        rows = np.flatnonzero(labels == label)
        if len(rows) > quota:
            rows = rows[units[rows] >= 0]
            # Taking the first row of each unit too keeps as many units behind a statistic.
            firsts = np.unique(units[rows], return_index=True)[1][:MIN_CLASS_ROWS]
            rows = rows[np.union1d(np.arange(quota) * len(rows) // quota, firsts)]
        kept.append(rows)
    return np.sort(np.concatenate(kept))


def _time_blocks(times: Array | None, labels: Array, units: Array, min_count: int) -> Array:
    """Split time into blocks with equally many rows. Rows of one time stay together."""
    if times is not None and len(labels):
        size = max(BLOCK_ROWS, BLOCK_ROWS_PER_CLASS * len(np.unique(labels)))
        ranks = np.searchsorted(np.sort(times), times)
        for count in range(min(len(labels) // size, MAX_BLOCKS), 1, -1):
            blocks = ranks * count // len(times)
            if in_large_cells(labels * count + blocks, units, min_count).mean() >= MIN_COVERAGE:
                return blocks
    return np.zeros(len(labels), dtype=np.int64)
