"""In secure aggregation a site replies with masked numbers, and then helps to unmask their sum."""

import hashlib
from collections.abc import Iterable

from flwr.app import Array, RecordDict
from pydantic import BaseModel, NonNegativeInt

from fedgen_app.common.formatting import join_limited
from fedgen_app.privacy.identity import Signature
from fedgen_app.privacy.secure_sum import Session, Terms
from fedgen_app.queries.base import Query, Release, WithPayloads

MASKING = "fedgen/masking"  # the record that asks for a masked reply, and its one key
NUMBERS = ""  # among a masked reply's payloads. The others are shares, by their holder.


class Masked(WithPayloads):
    request: str
    subject: str
    shapes: dict[str, list[NonNegativeInt]]
    terms: Terms
    earlier: list[str] | None = None  # the sites over which this subject was summed before


class UnmaskRequest(WithPayloads):
    """The payloads are the shares that each survivor dealt to this site."""

    session: Session
    survivors: dict[str, Terms]
    signatures: dict[str, Signature] = {}  # on the list of survivors


class Unmasking(BaseModel):
    signature: Signature
    shares: dict[str, str] = {}  # by dealer, in hexadecimal


def digest(texts: Iterable[str], content: RecordDict) -> str:
    """Hash the texts and every record, however these were packed."""
    hashed = hashlib.sha256(repr(list(texts)).encode())
    for name in sorted(content):
        for key, value in sorted(content[name].items()):
            if isinstance(value, Array):
                form = name, key, value.dtype, tuple(value.shape), len(value.data)
                hashed.update(repr(form).encode() + value.data)
            else:
                hashed.update(repr((name, key, value)).encode())
    return hashed.hexdigest()


def summed_before(sites: list[str]) -> str:
    return (
        f"this was already summed over {join_limited(sites, 6)}, and a sum over other sites would "
        "show the difference"
    )


UNMASK = Query(
    "query.unmask",
    Release.SHARES,
    UnmaskRequest,
    Unmasking,
    contents="shares of the seeds that unmask one sum, and nothing about the rows",
    for_unseen_sites=True,
)
