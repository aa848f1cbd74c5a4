"""Decide, for each of a node's requests to the server, whether a failure can pass by itself.

Flower gives up on any error that mentions TLS, loses its heartbeat on others, and exits with 0
when its key is refused. Here a node keeps trying, or else ends with the fix.
"""

import os
import ssl
import sys
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from time import time
from typing import NoReturn

import httpx

from fedgen_app.node.release import log_error
from fedgen_app.transport.flower_internals import CLOCK_AHEAD, CLOCK_BEHIND, PREFER_WAIT

CANNOT_HEAL = 78  # EX_CONFIG, of sysexits.h
# Flower drops the message if another call fails, and the server then asks again.
ALWAYS_RETRIED = ("activate-node", "send-node-heartbeat", "pull-messages")
RETRIED_ON_SERVER_ERRORS = ("get-run", "get-fab")
OUT_OF_DATE = (9, 10)  # OpenSSL's codes for a certificate that is not yet, or no longer, valid


def carry_out(request: httpx.Request, send: Callable[[], httpx.Response]) -> httpx.Response:
    request.headers.update([PREFER_WAIT])
    try:
        response = send()
    except httpx.TransportError as error:
        if refusal := _certificate_error(error):
            _end(_certificate_advice(refusal))
        raise httpx.ConnectError("The server cannot be reached.") from None
    call = request.url.path.rpartition("/")[2]
    if response.status_code == httpx.codes.UNAUTHORIZED and call != "deactivate-node":
        _end(_refusal_advice(response))
    # After a crash, the server refuses to activate a node until it has missed its heartbeat.
    if (response.is_error and call in ALWAYS_RETRIED) or (
        response.is_server_error and call in RETRIED_ON_SERVER_ERRORS
    ):
        return httpx.Response(httpx.codes.SERVICE_UNAVAILABLE, request=request)
    return response


def _certificate_error(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    if error is None or isinstance(error, ssl.SSLCertVerificationError):
        return error
    return _certificate_error(error.__cause__ or error.__context__)


def _certificate_advice(error: ssl.SSLCertVerificationError) -> str:
    problem = f"The server's certificate is refused: {error.verify_message}."
    if error.verify_code in OUT_OF_DATE:
        return (
            f"{problem} If this machine's clock is right, its operator runs 'fedgen deploy renew' "
            "and sends you the new ca.crt."
        )
    return f"{problem} Ask its operator for the right ca.crt, and check the address in start.sh."


def _refusal_advice(response: httpx.Response) -> str:
    if "date" in response.headers:
        ahead = time() - parsedate_to_datetime(response.headers["date"]).timestamp()
        if not -CLOCK_BEHIND < ahead < CLOCK_AHEAD:
            side = "ahead of" if ahead > 0 else "behind"
            return f"This machine's clock is {abs(ahead):,.0f} s {side} the server's. Set it right."
    return (
        "The server refuses this site's key, which was removed or never listed. Ask its operator "
        "for a new folder, from 'fedgen deploy add', and move state/ and data/ into that."
    )


def _end(problem: str) -> NoReturn:
    log_error(problem)
    sys.stdout.flush()
    os._exit(CANNOT_HEAL)  # from any thread. The executor ends when its input closes.
