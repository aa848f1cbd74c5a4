"""Close a loopback port to the machine's other accounts, which Flower's own servers do not.

Linux lists the owner of every TCP socket, so a server can look up who has connected to it.
"""

import os
import socket
import sys
from collections import deque
from pathlib import Path

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from fedgen_app.common.errors import FedGenError

SOCKETS, SOCKETS_V6 = Path("/proc/net/tcp"), Path("/proc/net/tcp6")
REFUSAL = "This port serves only the account that runs it."
CONNECTIONS_KEPT = 256
ATTEMPTS = 3  # the list is read in pieces, and may skip a socket while others come and go

Address = tuple[str, int]


def require_socket_list() -> None:
    if not SOCKETS.exists():
        raise FedGenError(f"A deployment needs Linux, whose {SOCKETS} says who uses a port.")


class SameUserOnly:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._admitted: deque[Address] = deque(maxlen=CONNECTIONS_KEPT)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A server may take `client` from a header, so the launchers turn that off.
        if scope["type"] == "lifespan" or self._admits(scope["client"], scope["server"]):
            await self._app(scope, receive, send)
        else:
            await PlainTextResponse(REFUSAL, 403)(scope, receive, send)

    def _admits(self, client: Address, server: Address) -> bool:
        """Look each connection up once, as that takes milliseconds."""
        # Its requests share one object. An equal address may be another account's by now.
        if any(client is each for each in self._admitted):
            return True
        if is_own := owner_of(client, server) == os.getuid():
            self._admitted.append(client)
        return is_own


def is_own_port(address: str) -> bool:
    """Tell whether this account listens at the address, which is as in 127.0.0.1:9094."""
    host, _, port = address.rpartition(":")
    return owner_of((host, int(port)), ("0.0.0.0", 0)) == os.getuid()


def owner_of(client: Address, server: Address) -> int | None:
    """Return the user id of the client's end of a connection, or None if it has no owner here."""
    for _ in range(ATTEMPTS):
        for file, prefix in ((SOCKETS, ""), (SOCKETS_V6, "::ffff:")):
            ends = [_listed(prefix + host, port) for host, port in (client, server)]
            for line in file.read_text().splitlines() if file.exists() else ():
                if ends[0] in line and (fields := line.split())[1:3] == ends:
                    # A socket that was closed has no inode, and is listed as root's.
                    return int(fields[7]) if int(fields[9]) else None
    return None


def _listed(host: str, port: int) -> str:
    try:
        packed = socket.inet_pton(socket.AF_INET6 if ":" in host else socket.AF_INET, host)
    except OSError:
        return "none"
    words = (int.from_bytes(packed[at : at + 4], sys.byteorder) for at in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"
