"""Connect to an existing Ray cluster, which `RAY_ADDRESS` names."""

import os
import socket
from urllib.parse import urlsplit

from fedgen_app.common.errors import FedGenError

CONNECT_SECONDS = 5
# A private Ray has its own values of these. With a cluster, they must be as its other users have.
CLUSTER_VARIABLES = ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_TMPDIR")


def cluster_address() -> str | None:
    """Return the cluster's address, or None if there is none. To Ray, `local` means a new one."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def for_cluster(environment: dict[str, str]) -> dict[str, str]:
    """Return the environment with the user's own values of `CLUSTER_VARIABLES`."""
    kept = {name: value for name, value in environment.items() if name not in CLUSTER_VARIABLES}
    return kept | {name: os.environ[name] for name in CLUSTER_VARIABLES if name in os.environ}


def check_reachable(address: str) -> None:
    """Fail at once if no cluster answers, where Ray would keep trying for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it is not HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise FedGenError(
            f"RAY_ADDRESS is '{address}', but no cluster answers there: "
            f"{getattr(error, 'strerror', None) or error}. Give the address that 'ray start "
            "--head' printed, or unset it to run on this machine."
        ) from None
