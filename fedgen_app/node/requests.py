"""What a handler is given: one request for each client."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Generic, NamedTuple

from fedgen_app.queries.base import Request


class ClientRequest(NamedTuple, Generic[Request]):
    client: str
    request: Request


def by_request(requests: Sequence[ClientRequest[Request]]) -> Iterator[tuple[Request, list[str]]]:
    """Yield each request with the clients that share it, and can therefore work as a stack."""
    for _, group in groupby(requests, key=lambda each: id(each.request)):
        alike = list(group)
        yield alike[0].request, [each.client for each in alike]
