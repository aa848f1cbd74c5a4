"""This module names and reads the records and keys of a request to train or evaluate."""

from typing import Any, TypeVar

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.errors import FedGenError
from fedgen_app.models.state import ModelState
from fedgen_app.queries.arrays import to_array, view_of

Record = TypeVar("Record", ArrayRecord, ConfigRecord, MetricRecord)

# Records, under the names that Flower's own strategies use.
ARRAYS = "arrays"
CONFIG = "config"
METRICS = "metrics"
ROW_COUNT = "num-examples"

# Records that the round loop adds to a strategy's messages, and removes from their replies.
BUFFERS = "fedgen/buffers"
ROUND = "fedgen/round"  # a reply repeats it
GRADIENT = "fedgen/gradient"  # blank, for each client to fill in at the model that it was sent

SQUARES = "fedgen/squares"  # the shared mean squared gradient; a reply has the client's own
HELD_OUT = "fedgen/held-out"  # the sites of a fold, whose rows its model must not pool

# Records that a strategy may send beside the model. A reply has the client's own in their place.
HEAD_GRADIENT = "fedgen/head-gradient"
EXTRA_WEIGHTS = "fedgen/extra-weights"
GRADIENTS = (GRADIENT, HEAD_GRADIENT)
AUXILIARY = (*GRADIENTS, EXTRA_WEIGHTS)

THRESHOLD = "fedgen/threshold"  # in the config of a request for counts

# Keys of the training config by which a strategy selects the parts of local training.
PROXIMAL_MU = "proximal-mu"
L1_STRENGTH = "l1"
L1_SCOPE = "l1-scope"
PENALTY = "invariance-penalty"
MASK_RULE = "mask-rule"  # a prefix: mask-rule.alpha and so on
FEATURE_COUNT = "num-features"
HEAD = "fedgen/head"  # the name of its weight, which the next three need
ALIGNMENT = "fedgen/alignment"
REPRESENTATION_L2 = "fedgen/representation-l2"
REPRESENTATION_CMI = "fedgen/representation-cmi"
POOL = "fedgen/pool"
REPORT_LOSS = "fedgen/report-loss"
START_LOSS = "start-loss"  # the metric that it adds


def to_record(arrays: Arrays) -> ArrayRecord:
    record = ArrayRecord()
    for name, values in arrays.items():  # the constructor would make each Array a second time
        record[name] = to_array(values)
    return record


def from_record(record: ArrayRecord) -> Arrays:
    """Return copies, which may be changed."""
    return {name: np.array(view_of(array)) for name, array in record.items()}


def views_of(record: ArrayRecord) -> Arrays:
    return {name: view_of(array) for name, array in record.items()}


def record_in(content: RecordDict, name: str, kind: type[Record]) -> Record:
    """Do as `content.array_records[name]` and the like, without sorting every record anew."""
    if not isinstance(record := content[name], kind):
        raise KeyError(name)
    return record


def arrays_in(content: RecordDict) -> dict[str, ArrayRecord]:
    return {name: each for name, each in content.items() if isinstance(each, ArrayRecord)}


def model_record(content: RecordDict) -> str:
    """Return the name that the strategy gave the model's record."""
    names = arrays_in(content).keys() - {BUFFERS, SQUARES, *AUXILIARY}
    if len(names) != 1:
        raise FedGenError(f"the strategy sent {len(names)} ArrayRecords; send just the model's")
    return names.pop()


def model_in(content: RecordDict) -> tuple[str, ModelState]:
    """Return the name of the model's record, and the model."""
    name = model_record(content)
    learned, buffers = (from_record(record_in(content, n, ArrayRecord)) for n in (name, BUFFERS))
    return name, ModelState.from_learned(learned, buffers)


def config_in(content: RecordDict) -> dict[str, Any]:
    records = [each for each in content.values() if isinstance(each, ConfigRecord)]
    return {key: value for each in records for key, value in each.items()}


def metrics_in(content: RecordDict) -> MetricRecord:
    return record_in(content, METRICS, MetricRecord)
