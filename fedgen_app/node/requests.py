"""A handler is given one request for each client."""

from collections.abc import Iterator
from itertools import groupby
from typing import Generic, NamedTuple

from fedgen_app.queries.base import Request


class ClientRequest(NamedTuple, Generic[Request]):
    client: str
    request: Request


Requests = list[ClientRequest[Request]]


def by_request(requests: Requests[Request]) -> Iterator[tuple[Request, list[str]]]:
    """Yield each request with the clients that share it, and can therefore work as a stack."""
    for _, group in groupby(requests, key=lambda each: id(each.request)):
        sharing = list(group)
        yield sharing[0].request, [each.client for each in sharing]
