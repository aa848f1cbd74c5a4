"""A query declares a message type, whose request and reply travel as Flower records."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from functools import lru_cache
from typing import Any, Generic, TypeVar, cast

from flwr.app import ArrayRecord, ConfigRecord, RecordDict
from pydantic import BaseModel, Field, InstanceOf

from fedgen_app.common.memo import memoise_last
from fedgen_app.queries.records import ARRAYS, CONFIG, from_record, record_in, to_record
from fedgen_app.queries.summation import Summation

Request = TypeVar("Request")
Reply = TypeVar("Reply")

JSON, PAYLOADS = "json", "fedgen/payloads"


class Release(StrEnum):
    """A release rule says what a reply may show the server. `node/release.py` enforces it."""

    SUM = "sum"  # numbers that are masked under secure aggregation, and else need release-updates
    UPDATE = "update"  # the same unmasked, in a form of its own
    SHARES = "shares"  # of the seeds that unmask a sum
    PER_SITE = "per-site"  # one site's statistics or names, which the server reads one by one
    SEALED = "sealed"  # payloads that are encrypted for other nodes, and their status
    OPT_IN = "opt-in"  # as sealed, with scores that leave only if the node has share-scores
    # Under `privacy.epsilon` a node sends only shares, and these two.
    NOISY = "noisy"  # sums that one person moves by at most 1, charged to the budget
    PUBLIC = "public"  # what no row affects


@dataclass(frozen=True, eq=False)
class Query(Generic[Request, Reply]):
    """A request or a reply is a pydantic model, a dict of arrays or Flower's own `RecordDict`."""

    name: str  # Flower's message type
    release: Release
    request: type[Request]
    reply: type[Reply]
    # Takes the request, the reply, the `ClientInfo` and whatever else the server expects, and
    # returns why the reply is invalid. A node that lies within the bounds passes.
    validate: Callable[..., str | None] = lambda request, reply, client: None
    _: KW_ONLY
    contents: str  # of the reply, in plain words for the send log
    summation: Summation | None = None  # if it can go through secure aggregation
    permission: str | None = None  # the policy's field that must allow it
    scores_test_rows: bool = False  # of one site, which then needs `min-cell` of them
    for_unseen_sites: bool = False
    opt_in_fields: tuple[str, ...] = ()


class Empty(BaseModel):
    """The message type is the whole request."""


class WithPayloads(BaseModel):
    """Payloads are bytes that travel beside the JSON."""

    payloads: dict[str, InstanceOf[bytes]] = Field(default={}, exclude=True)


def encode(value: object) -> RecordDict:
    if isinstance(value, RecordDict):
        return value
    if not isinstance(value, BaseModel):
        return RecordDict({ARRAYS: to_record(cast(Any, value))})
    text = (_dump_frozen if _is_frozen(type(value)) else _dump)(value)
    content = RecordDict({CONFIG: ConfigRecord({JSON: text})})
    if isinstance(value, WithPayloads):
        content[PAYLOADS] = ConfigRecord({key: bytes(each) for key, each in value.payloads.items()})
    return content


def decode(kind: type[Reply], content: RecordDict) -> Reply:
    value: object = content
    if issubclass(kind, BaseModel):
        text = str(record_in(content, CONFIG, ConfigRecord)[JSON])
        value = (_parse_frozen if _is_frozen(kind) else _parse)(kind, text)
        if isinstance(value, WithPayloads):
            payloads = record_in(content, PAYLOADS, ConfigRecord).items()
            value.payloads = {name: each for name, each in payloads if isinstance(each, bytes)}
    elif kind is not RecordDict:
        value = from_record(record_in(content, ARRAYS, ArrayRecord))
    return cast(Reply, value)


def _is_frozen(kind: type[BaseModel]) -> bool:
    return kind.model_config.get("frozen", False)


def _dump(value: BaseModel) -> str:
    return value.model_dump_json(exclude_defaults=True)


def _parse(kind: type[BaseModel], text: str) -> BaseModel:
    return kind.model_validate_json(text)


# Many clients may give the same reply. One that cannot be changed can be shared among them.
_dump_frozen, _parse_frozen = memoise_last(_dump), lru_cache(maxsize=1)(_parse)
