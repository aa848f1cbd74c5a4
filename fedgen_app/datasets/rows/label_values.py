"""Read each row's label as its task needs it: a class's name, a number, or a time and an event."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Numbers
from fedgen_app.common.normalize import BOOLEANS, value_key
from fedgen_app.datasets.columns.parsing import AS_WRITTEN
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.rows.labels import LabelRule
from fedgen_app.datasets.rows.records import Records
from fedgen_app.datasets.rows.site_file import SiteFile

Labels = NDArray[Any]  # text, or numbers as `[rows, columns]`. Missing is "" or NaN.


def read_labels(records: Records, plan: Plan) -> Labels:
    if plan.task == "classification":
        return records.gather(lambda file: file.labels)
    read = _quantities if plan.task == "regression" else _lifetimes
    key = "labels", plan.task, plan.label_parsing
    return records.gather(lambda file: file.cached(key, partial(read, file, plan)))


def has_label(labels: Labels) -> NDArray[np.bool_]:
    return np.asarray(labels != "" if labels.ndim == 1 else ~np.isnan(labels).any(axis=1))


def read_weights(file: SiteFile) -> Numbers:
    name = file.data.weight or ""
    file.require(name, "data.weight")
    weights = file.read(name, "number", AS_WRITTEN)
    if (negative := weights < 0).any():
        file.column(name).refuse(negative, "is negative, and data.weight needs 0 or more.")
    return weights


def _quantities(file: SiteFile, plan: Plan) -> Labels:
    file.require(file.data.label, "data.label")
    return file.read(file.data.label, "number", plan.label_parsing)[:, None]


def _lifetimes(file: SiteFile, plan: Plan) -> Labels:
    name = file.data.duration or ""
    file.require(name, "data.duration")
    times = file.read(name, "number", plan.label_parsing)
    if (negative := times < 0).any():
        problem = (
            "is a negative duration. Correct it, list it in data.missing if it is a code, or "
            f'leave such rows out with data.filter: ["{name} >= 0"].'
        )
        file.column(name).refuse(negative, problem)
    return np.column_stack([times, _events(file)])


def _events(file: SiteFile) -> Numbers:
    """Return 1 for an event and 0 for censoring. Any other coding must be spelt out."""
    spellings, codes = np.unique_inverse(file.labels.astype(str))
    events = np.array([BOOLEANS.get(value_key(each), np.nan) for each in spellings])[codes]
    if (unknown := np.isnan(events) & (file.labels != "")).any():
        name = LabelRule.parse(file.data.label, file.sheet.names).column
        problem = (
            "is neither yes nor no, and with data.duration the label says whether the event was "
            f'seen. Name the event, as in "label: {name} == VALUE".'
        )
        file.column(name).refuse(unknown, problem)
    return events
