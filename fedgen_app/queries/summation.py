"""A summation turns a reply into terms that add up over sites, and their sum back into a reply."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from flwr.app import MetricRecord, RecordDict

from fedgen_app.common.arrays import Arrays
from fedgen_app.privacy.fixed_point import NARROW, WIDE, WIDEST, FixedPoint
from fedgen_app.queries import records
from fedgen_app.queries.records import METRICS, ROW_COUNT, to_record, views_of
from fedgen_app.tasks.base import Task


@dataclass(frozen=True)
class Summation:
    """By default the reply's arrays are the terms, and all the sums have one `subject`.

    A site joins the sums of one subject only together with the same other sites, or the server
    could subtract two of them. Sums of a smooth function of the request all have one subject.
    """

    ring: FixedPoint = WIDE
    subject: str = ""

    def about(self, request: Any) -> RecordDict:
        """Return the part of a request that makes its sum another subject."""
        return RecordDict()

    def terms(self, request: Any, reply: Any, rows: int, task: Task | None) -> Arrays:
        """Return a site's terms. All the sites of the sum have about `rows` together."""
        return cast(Arrays, reply)

    def total(self, request: Any, sums: Arrays, rows: int, task: Task | None) -> Any:
        return sums


@dataclass(frozen=True)
class _AtModel(Summation):
    def about(self, request: RecordDict) -> RecordDict:
        return RecordDict({records.ARRAYS: request[records.model_record(request)]})


class _Counts(_AtModel):
    def terms(self, request: RecordDict, reply: Arrays, rows: int, task: Task | None) -> Arrays:
        assert task
        return task.to_dense(reply)

    def total(self, request: RecordDict, sums: Arrays, rows: int, task: Task | None) -> Arrays:
        assert task
        return task.from_dense(sums)


class _Means(_AtModel):
    """The terms are changes from the request, so that what no site changed comes back exactly."""

    def terms(self, request: RecordDict, reply: RecordDict, rows: int, task: Task | None) -> Arrays:
        metrics: dict[str, Any] = dict(records.metrics_in(reply))
        share = metrics.pop(ROW_COUNT) / _unit(rows)
        terms = {ROW_COUNT: np.array(share), "sites": np.ones(())}
        terms |= {f"{METRICS} {name}": np.array(share * metrics[name]) for name in sorted(metrics)}
        for record in sorted(records.arrays_in(reply)):
            sent, weight = views_of(records.arrays_in(request)[record]), _weight(record, share)
            for name, values in sorted(views_of(records.arrays_in(reply)[record]).items()):
                changes = np.zeros(values.shape)  # a buffer may keep its infinities
                np.subtract(values, sent[name], changes, where=values != sent[name], dtype=float)
                terms[f"{record} {name}"] = weight * changes
        return terms

    def total(self, request: RecordDict, sums: Arrays, rows: int, task: Task | None) -> RecordDict:
        share, sent = float(sums[ROW_COUNT]), records.arrays_in(request)
        metrics = MetricRecord({ROW_COUNT: round(share * _unit(rows))})
        means: dict[str, Arrays] = {}
        for key in sums.keys() - {ROW_COUNT, "sites"}:
            record, _, name = key.partition(" ")
            if record == METRICS:
                metrics[name] = float(sums[key]) / share
            else:
                means.setdefault(record, {})
        # A record without arrays has no terms, and a reply to train still has it.
        for record in sent if means else ():
            weights = share if record != records.HEAD_GRADIENT else float(sums["sites"])
            means[record] = {
                name: _like(values, values + sums[f"{record} {name}"] / weights, record)
                for name, values in views_of(sent[record]).items()
            }
        ordered = MetricRecord(dict(sorted(metrics.items())))
        return RecordDict({METRICS: ordered, **{name: to_record(means[name]) for name in means}})


def _unit(rows: int) -> float:
    """Return a power of two, by which a count of rows is divided exactly."""
    return 2.0 ** rows.bit_length()


def _weight(record: str, share: float) -> float:
    return 1 if record == records.HEAD_GRADIENT else share  # FedIIR weighs the sites evenly


def _like(sent: Any, mean: Any, record: str) -> Any:
    mean = np.maximum(mean, 0) if record == records.SQUARES else mean
    return np.asarray(mean if sent.dtype.kind == "f" else np.rint(mean), sent.dtype)


UPDATES, SCORES = _Means(NARROW, "update"), _Means(WIDE, "validation")
VALIDATION_COUNTS, TEST_COUNTS = _Counts(WIDE, "calibration"), _Counts(WIDE, "test")
FIT, CONTRIBUTIONS = Summation(WIDE, "fit"), _AtModel(WIDE, "contributions")
SUBGROUPS = _AtModel(WIDEST, "subgroups")
