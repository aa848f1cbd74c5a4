"""The vocabulary of a client's messages."""

from flwr.app import Array, ArrayRecord, ConfigRecord, MessageType, RecordDict

from fedgen_app.models.state import Arrays
from fedgen_app.training.metrics import Tally

# Message types. A strategy sends the first two, and only those.
TRAIN = MessageType.TRAIN
VALIDATE = MessageType.EVALUATE
TEST = "evaluate.test"
TALLY_VALIDATION = "evaluate.tally"
SURVEY = "query.survey"
DESCRIBE = "query.describe"
PREPARE = "query.prepare"
AUDIT = "query.audit"  # a prefix: query.audit_profile and so on

# Records, under the names that Flower's own strategies use.
ARRAYS = "arrays"
CONFIG = "config"
METRICS = "metrics"
ROW_COUNT = "num-examples"

# Records that the round loop adds after a strategy has spoken, and removes before it listens.
BUFFERS = "fedgen/buffers"
ROUND = "fedgen/round"  # a reply repeats it

# In a request to test, and in its reply.
THRESHOLD = "fedgen/threshold"
TALLY = "fedgen/tally"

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


def tally_in(content: RecordDict) -> Tally:
    return Tally(**from_record(content.array_records[TALLY]))


def to_json(text: str) -> RecordDict:
    return RecordDict({CONFIG: ConfigRecord({"json": text})})


def from_json(content: RecordDict) -> str:
    return str(content.config_records[CONFIG]["json"])
