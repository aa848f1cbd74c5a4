"""Under differential privacy a site is asked for noisy sums, and for its columns' names."""

from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field
from safetensors.numpy import load, save

from fedgen_app.common.arrays import Arrays
from fedgen_app.config.section import Share
from fedgen_app.datasets.private.histograms import Histogram
from fedgen_app.queries.base import Empty, Query, Release, WithPayloads
from fedgen_app.queries.clients import ClientInfo
from fedgen_app.queries.summation import Summation

SUMS = "sums"  # a reply's one array

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class ColumnNames(BaseModel):
    names: list[str]


class NoisyRequest(WithPayloads):
    """The server chooses the cost, and the node derives the noise from it and charges it."""

    cost: Positive = 1
    histograms: list[Histogram] = []
    buckets: list[int] = []  # of the classes to spell
    # To this a row or a gradient is clipped. Far below it, squares underflow and nothing would be.
    bound: Annotated[float, Field(ge=1e-6, le=1e6)] = 1
    threshold: Share | None = None

    def with_arrays(self, arrays: Arrays) -> Self:
        contiguous = {name: np.ascontiguousarray(each) for name, each in arrays.items()}
        return self.model_copy(update={"payloads": {SUMS: save(contiguous)}})

    @property
    def arrays(self) -> Arrays:
        return load(self.payloads[SUMS])


def _validate(request: NoisyRequest, reply: Arrays, client: ClientInfo, size: int) -> str | None:
    is_valid = reply.keys() == {SUMS} and reply[SUMS].shape == (size,)
    return None if is_valid and np.isfinite(reply[SUMS]).all() else "its sums are impossible"


def _noisy(name: str, contents: str, **traits: object) -> Query[NoisyRequest, Arrays]:
    options: dict[str, object] = {"contents": contents, "summation": Summation()} | traits
    return Query(name, Release.NOISY, NoisyRequest, dict, _validate, **options)  # type: ignore[arg-type]


HEADER = Query("query.header", Release.PUBLIC, Empty, ColumnNames, contents="the columns' names")
HISTOGRAMS = _noisy("query.histograms", "counts of rows by type, size, range or hashed value")
SITE_HISTOGRAMS = _noisy(
    "query.site_histograms",
    "counts of this site's rows by range or hashed value, to find other units and codes",
    summation=None,
    permission="release_checks",
)
LETTERS = _noisy("query.letters", "counts of the letters in the names of the common classes")
GRAM = _noisy("train.noisy_gram", "the products of the inputs, clipped and summed")
GRADIENT = _noisy("train.noisy_gradient", "the rows' gradients, clipped and summed")
FITTED_SCORES = _noisy("evaluate.noisy_fit", "counts of the training rows by label and score")
TEST_SCORES = _noisy(
    "evaluate.noisy_test", "counts of the test rows by label and score", for_unseen_sites=True
)
UNSEEN_SCORES = _noisy(
    "evaluate.noisy_unseen",
    "counts of this site's rows by label and score",
    summation=None,
    permission="release_scores",
    for_unseen_sites=True,
)
