"""Every Python process that a test starts imports this.

With GUARD_LOG set, it stops and records any that reaches beyond loopback. It also records who opens
a CSV file, other than to hash it.
"""

import atexit
import gc
import os
import socket
import sys
import traceback

LOCAL = (None, "", "localhost", "::1", "0.0.0.0", "::", socket.gethostname())


def is_hashing():
    return any(frame.filename.endswith("fingerprint.py") for frame in traceback.extract_stack())


def guard(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".csv") and not is_hashing():
        with open(os.environ["GUARD_LOG"], "a") as log:  # noqa: PTH123
            log.write(f"opened {os.getpid()} {arguments[0]}\n")
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0].decode() if isinstance(arguments[0], bytes) else arguments[0]
    else:
        return
    local = host in LOCAL or host.startswith("127.")
    with open(os.environ["GUARD_LOG"], "a") as log:  # noqa: PTH123
        log.write(f"{'local' if local else 'outside'} {host}\n")
    if not local:
        raise OSError(f"{host} is not loopback")


if "GUARD_LOG" in os.environ:
    sys.addaudithook(guard)

# A fifth of a short process's time goes on collecting garbage among the objects of its imports.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
