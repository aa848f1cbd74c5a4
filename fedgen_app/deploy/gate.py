"""The gate is a reverse proxy on the server's public port. It forwards only nodes' requests.

A SuperLink has one port for all its interfaces, and asks for no login to start a run. Its
interface for nodes checks every request's signature itself.
"""

import ssl
from asyncio import CancelledError
from functools import partial
from pathlib import Path

import httpx
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

NODE_CALLS = (
    "activate-node",
    "deactivate-node",
    "send-node-heartbeat",
    "pull-messages",
    "push-messages",
    "get-run",
    "get-fab",
    "pull-object",
    "push-object",
    "confirm-message-received",
)
LARGEST_REQUEST = 64 * 2**20  # Flower cuts arrays into pieces of 5 MB
HOP_BY_HOP = {"host", "connection", "content-length", "transfer-encoding", "date", "server"}


def create_app(upstream: httpx.AsyncClient) -> Starlette:
    """Return the web app that relays `NODE_CALLS` to `upstream`."""

    async def relay(path: str, request: Request) -> Response:
        body = bytearray()
        try:
            async for chunk in request.stream():
                if len(body) + len(chunk) > LARGEST_REQUEST:
                    return PlainTextResponse("The request is too large.", 413)
                body += chunk
            headers = _end_to_end(request.headers.items())
            reply = await upstream.post(path, content=bytes(body), headers=headers)
        except (httpx.TransportError, ClientDisconnect, CancelledError):  # the last on a shutdown
            return PlainTextResponse("The SuperLink is not answering.", 503)  # nodes try again
        return Response(reply.content, reply.status_code, _end_to_end(reply.headers.multi_items()))

    # The route's own path is forwarded, so no encoding of the request's can lead elsewhere.
    paths = [f"/v1/fleet/{call}" for call in NODE_CALLS]
    return Starlette(routes=[Route(path, partial(relay, path), methods=["POST"]) for path in paths])


def upstream_client(address: str, authority: Path) -> httpx.AsyncClient:
    return httpx.AsyncClient(
        base_url=f"https://{address}",
        verify=ssl.create_default_context(cafile=authority),
        timeout=60,
        # Each node holds one for its poll. An idle one expires before the SuperLink closes it.
        limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
        trust_env=False,
    )


def _end_to_end(headers: list[tuple[str, str]]) -> dict[str, str]:
    return {name: value for name, value in headers if name.lower() not in HOP_BY_HOP}
