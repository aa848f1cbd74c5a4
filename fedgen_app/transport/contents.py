"""The vocabulary of a client's messages."""

from flwr.app import Array, ArrayRecord, MessageType

from fedgen_app.models.state import Arrays

# Message types. A strategy sends the first two, and only those.
TRAIN = MessageType.TRAIN
VALIDATE = MessageType.EVALUATE
TEST = "evaluate.test"
DESCRIBE = "query.describe"

# Records, under the names that Flower's own strategies use.
ARRAYS = "arrays"
CONFIG = "config"
METRICS = "metrics"
ROW_COUNT = "num-examples"

# Records that the round loop adds after a strategy has spoken, and removes before it listens.
BUFFERS = "fedgen/buffers"
ROUND = "fedgen/round"

# Keys of the training config by which a strategy picks the parts of local training.
PROXIMAL_MU = "proximal-mu"
L1_STRENGTH = "l1"
L1_SCOPE = "l1-scope"
PENALTY = "invariance-penalty"
MASK_RULE = "mask-rule"  # a prefix: mask-rule.alpha and so on
FEATURE_COUNT = "num-features"


def to_record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(values) for name, values in arrays.items()})


def from_record(record: ArrayRecord) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}
