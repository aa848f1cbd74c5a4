"""In personalisation's queries, models and reviews are payloads sealed for their readers."""

from typing import Annotated, Self

from pydantic import BaseModel, Field

from fedgen_app.config.personal import Metric, Refit
from fedgen_app.config.section import Share
from fedgen_app.privacy.identity import PublicKey, SignedKey
from fedgen_app.queries.base import Query, Release, WithPayloads
from fedgen_app.training.selection import Choice, Reason, SelectionRule

# The one payload of a request to enrol, and of an author's reply. Others go by their author's name.
MODEL = "model"

Hex = Annotated[str, Field(pattern="^([0-9a-f]{2})*$")]
Score = Annotated[float, Field(ge=0, allow_inf_nan=False)]
TestScores = tuple[float, float | None]  # the task's score, and its metric for single sites


class PersonalizationConfig(BaseModel):
    """A strategy chooses these parts of personalisation."""

    rounds: int
    training: dict[str, int | float] = {}  # as in a strategy's training config
    head_only: bool = False
    from_scratch: bool = False
    distillation: float = 0
    metric: Metric = "accuracy"  # if there are classes
    rule: SelectionRule = SelectionRule()
    min_rows: int = 1


class Exclusion(BaseModel, frozen=True):
    """An exclusion records a reply that was left out, or a `reviewer`'s scores of `client`."""

    stage: str
    client: str
    reviewer: str | None = None
    reason: str


class Review(BaseModel):
    """A review holds a reviewer's scores of one round's candidates, or why there are none."""

    author: str
    reviewer: str
    round: int
    sealed: Hex = ""
    fault: str | None = None

    def left_out(self, reason: str) -> Exclusion:
        stage = f"round {self.round}"
        return Exclusion(stage=stage, client=self.author, reviewer=self.reviewer, reason=reason)


class PersonalRequest(WithPayloads):
    run: Annotated[str, Field(pattern="^[0-9a-z-]{1,64}$")]  # it names a folder on the node
    folder: str | None  # the run's own, which only a simulated node uses; None once nodes are real
    method: PersonalizationConfig
    round: int = 0
    reviews: list[Review] = []  # for an author: those that it has not had yet
    readers: list[SignedKey] = []  # for an author: whom to seal its model for
    authors: dict[str, SignedKey] = {}  # for a reviewer: whom to seal its scores for


class Enrollment(BaseModel):
    """A client enrols on these terms, which its node sets."""

    key: PublicKey
    signed: SignedKey | None = (
        None  # the same key, which a stored run may lack until it enrols again
    )
    node: int
    simulated: bool
    declines: str | None  # why it will not review
    capacity: int | None  # for all the clients of its node together
    can_validate: bool
    tests: bool  # whether it will test others' models for the report
    has_model: bool = False  # from this run, before it was resumed


class Adapted(WithPayloads):
    stopped: bool = False


class Reviews(WithPayloads):
    errors: dict[str, str]  # why an author has no payload


class ScorePair(BaseModel):
    """Both models are scored on one client's test rows."""

    personal: Score
    start: Score
    # By the task's metric for single sites, if the rows are enough for it.
    site_personal: Score | None = None
    site_start: Score | None = None

    @classmethod
    def of(cls, personal: TestScores, start: TestScores) -> Self:
        return cls(
            personal=personal[0], start=start[0], site_personal=personal[1], site_start=start[1]
        )


class Candidate(BaseModel):
    """A candidate is a model that a client could have kept. Its fields are as in a `Choice`."""

    round: int
    share: Share
    rho: Score
    gamma: Score | None
    refit: Refit | None = None
    standard_error: Score | None = None


class PersonalRecord(BaseModel):
    """This record, kept in the model's file, says how a client selected its model."""

    client: str
    choice: Choice
    reason: Reason | None = None
    rounds_adapted: int
    left_out: list[Exclusion]
    own_test: ScorePair | None = None
    candidates: list[Candidate] = []


class Selected(WithPayloads):
    record: PersonalRecord | None = None


class PeerScores(BaseModel):
    scores: dict[str, ScorePair] = {}  # by author
    errors: dict[str, str]


ENROL = Query(
    "query.enrol",
    Release.PER_SITE,
    PersonalRequest,
    Enrollment,
    contents="a signed public key, and the site's terms for reviewing",
    for_unseen_sites=True,
)
ADAPT = Query(
    "train.adapt",
    Release.SEALED,
    PersonalRequest,
    Adapted,
    contents="the site's personal model, if it has reviewers, and whether it has stopped",
)
REVIEW = Query(
    "evaluate.review",
    Release.SEALED,
    PersonalRequest,
    Reviews,
    contents="the scores of other sites' personal models on the validation rows",
)
SELECT = Query(
    "train.select",
    Release.OPT_IN,
    PersonalRequest,
    Selected,
    contents="with share-scores, the personal model that the site keeps and its scores",
    opt_in_fields=("record", "payloads"),
)
TEST_PERSONAL = Query(
    "evaluate.test_personal",
    Release.OPT_IN,
    PersonalRequest,
    PeerScores,
    contents="with share-scores, the scores of other sites' personal models on the test rows",
    for_unseen_sites=True,
    opt_in_fields=("scores",),
)
