import asyncio

import httpx
import pytest

from fedgen_app.deploy import gate


def refuse():
    return httpx.Response(401, content=b"\0no", headers={"x-note": "so"})


def through_the_gate(method, path, respond=refuse, **options):
    """Return the reply, and the requests that reached a stand-in for the SuperLink."""
    reached = []

    def superlink(request):
        reached.append(request)
        return respond()

    async def ask():
        mock = httpx.MockTransport(superlink)
        upstream = httpx.AsyncClient(base_url="https://link", transport=mock)
        transport = httpx.ASGITransport(gate.create_app(upstream))
        async with httpx.AsyncClient(base_url="https://gate", transport=transport) as client:
            return await client.request(method, path, **options)

    return asyncio.run(ask()), reached


def test_a_nodes_request_and_its_reply_pass_unchanged():
    path, headers = "/v1/fleet/pull-messages", {"x-key": "k"}
    reply, [request] = through_the_gate("POST", f"{path}%0a?x=1", content=b"\xff", headers=headers)
    assert str(request.url) == f"https://link{path}"
    assert request.content == b"\xff"
    assert request.headers["x-key"] == "k"
    assert (reply.status_code, reply.content, reply.headers["x-note"]) == (401, b"\0no", "so")


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/v1/control/start-run"),
        ("POST", "/v1/runtime/pull-messages"),
        ("POST", "/v1/fleet/register-node"),
        ("POST", "/v1/fleet/%2e%2e/control/start-run"),
        ("POST", "/v1/fleet/get-run/%2e%2e/%2e%2e/control/start-run"),
        ("GET", "/v1/fleet/get-run"),
        ("GET", "/docs"),
    ],
)
def test_nothing_else_passes(method, path):
    reply, reached = through_the_gate(method, path)
    assert (reply.status_code in (404, 405), reached) == (True, [])


def test_a_huge_request_is_refused(monkeypatch):
    monkeypatch.setattr(gate, "LARGEST_REQUEST", 10)
    reply, reached = through_the_gate("POST", "/v1/fleet/push-object", content=b"x" * 11)
    assert (reply.status_code, reached) == (413, [])


def test_while_the_superlink_is_down_nodes_get_503_and_retry():
    def down():
        raise httpx.ConnectError("refused")

    assert through_the_gate("POST", "/v1/fleet/get-run", down)[0].status_code == 503
