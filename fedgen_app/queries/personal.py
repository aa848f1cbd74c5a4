"""What is said in the exchanges of personalisation. A message is JSON and sealed parcels."""

from collections.abc import Mapping
from typing import Annotated

from flwr.app import ConfigRecord, RecordDict
from pydantic import BaseModel, Field

from fedgen_app.config.personal import Metric
from fedgen_app.config.section import Share
from fedgen_app.queries.records import to_json
from fedgen_app.training.selection import Choice, SelectionRule

ENROL = "query.enrol"
ADAPT = "train.adapt"
REVIEW = "evaluate.review"
SETTLE = "train.settle"
TEST_PERSONAL = "evaluate.test_personal"
EXCHANGES = (ENROL, ADAPT, REVIEW, SETTLE, TEST_PERSONAL)

PAYLOADS = "fedgen/parcels"
# The one parcel of a request to enrol, and of an author's reply. Others go by their author's name.
MODEL = "model"

Hex = Annotated[str, Field(pattern="^([0-9a-f]{2})*$")]
PublicKey = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class PersonalizationConfig(BaseModel):
    """The parts of personalisation that a strategy picks."""

    rounds: int
    training: dict[str, int | float] = {}  # as in a strategy's training config
    head_only: bool = False
    from_scratch: bool = False
    metric: Metric = "accuracy"
    rule: SelectionRule = SelectionRule()
    min_rows: int = 1


class Exclusion(BaseModel, frozen=True):
    """An answer that was left out. With a `reviewer`, it is that one's scores of `client`."""

    stage: str
    client: str
    reviewer: str | None = None
    reason: str


class Review(BaseModel):
    """A reviewer's scores of one round's candidates, or why there are none."""

    author: str
    reviewer: str
    round: int
    sealed: Hex = ""
    fault: str | None = None

    def left_out(self, reason: str) -> Exclusion:
        stage = f"round {self.round}"
        return Exclusion(stage=stage, client=self.author, reviewer=self.reviewer, reason=reason)


class PersonalRequest(BaseModel):
    run: Annotated[str, Field(pattern="^[0-9a-z-]{1,64}$")]  # it names a folder on the node
    folder: str | None  # the run's own, which only a simulated node uses; None once nodes are real
    method: PersonalizationConfig
    round: int = 0
    reviews: list[Review] = []  # for an author: those that it has not had yet
    readers: list[PublicKey] = []  # for an author: whom to seal its model for
    authors: dict[str, PublicKey] = {}  # for a reviewer: whom to seal its scores for


class Enrollment(BaseModel):
    """A client's terms, which its node sets."""

    key: PublicKey
    node: int
    simulated: bool
    declines: str | None  # why it will not review
    capacity: int | None  # for all the clients of its node together
    can_validate: bool
    tests: bool  # whether it will test others' models for the report
    has_model: bool = False  # from this run, before it was resumed


class Adapted(BaseModel):
    stopped: bool = False


class Reviews(BaseModel):
    reviews: list[Review]


class Accuracy(BaseModel):
    """On one client's test rows."""

    personal: Share
    start: Share


class Candidate(BaseModel):
    """A model that a client could have kept. The names are those of a `Choice`."""

    round: int
    share: Share
    rho: Share
    gamma: Share | None


class PersonalRecord(BaseModel):
    """How a client came by its model. It is kept in the model's file."""

    client: str
    choice: Choice
    rounds_adapted: int
    left_out: list[Exclusion]
    own_test: Accuracy | None = None
    candidates: list[Candidate] = []


class Selected(BaseModel):
    record: PersonalRecord | None  # only from a node that shares its scores


class PeerScores(BaseModel):
    accuracies: dict[str, Accuracy]  # by author
    faults: dict[str, str]


def with_payloads(said: BaseModel, payloads: Mapping[str, bytes] | None = None) -> RecordDict:
    return RecordDict(
        {**to_json(said.model_dump_json()), PAYLOADS: ConfigRecord(dict(payloads or {}))}
    )


def payloads_in(content: RecordDict) -> dict[str, bytes]:
    payloads = content.config_records.get(PAYLOADS, ConfigRecord())
    return {name: each for name, each in payloads.items() if isinstance(each, bytes)}
