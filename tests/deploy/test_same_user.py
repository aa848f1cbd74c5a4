"""A port admits a connection by the account that owns its other end."""

import asyncio
import os
import socket

import pytest

from fedgen_app.launcher import same_user

pytestmark = pytest.mark.skipif(not same_user.SOCKETS.exists(), reason="needs Linux")


def test_a_socket_has_an_owner_only_while_it_is_open():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = listener.getsockname()
        assert same_user.is_own_port(f"127.0.0.1:{server[1]}")
        with socket.create_connection(server) as connection:
            client = connection.getsockname()
            assert same_user.owner_of(client, server) == os.getuid()
        assert same_user.owner_of(client, server) is None
    assert not same_user.is_own_port(f"127.0.0.1:{server[1]}")


def test_a_later_connection_from_the_same_address_is_looked_up_again(monkeypatch):
    owners, seen = [os.getuid(), os.getuid() + 1], []
    monkeypatch.setattr(same_user, "owner_of", lambda *_: owners.pop(0))

    async def app(*_):
        seen.append(200)

    async def send(message):
        seen.extend([message["status"]] if "status" in message else [])

    guarded, (first, second) = same_user.SameUserOnly(app), [("127.0.0.1", n) for n in (9, 9)]
    for client in (first, first, second):
        asyncio.run(guarded({"type": "http", "client": client, "server": None}, None, send))
    assert seen == [200, 200, 403]
