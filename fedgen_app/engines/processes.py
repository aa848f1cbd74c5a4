"""Start background processes that never outlive the one that started them."""

import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TypeAlias

STARTUP_SECONDS, FOLLOW_SECONDS = 120, 0.05
LOG_LINES_SHOWN = 10

Process: TypeAlias = "subprocess.Popen[bytes]"


@contextmanager
def supervised(
    command: Sequence[object],
    environment: dict[str, str],
    log: Path | None = None,
    scratch: Path | None = None,
) -> Iterator[Process]:
    """Run `command` in the background. Afterwards all its processes are gone, as is `scratch`."""
    program = [sys.executable, "-P", Path(__file__).with_name("supervisor.py"), scratch or ""]
    with log.open("ab") if log else nullcontext() as output:
        supervisor = subprocess.Popen(
            list(map(str, [*program, *command])),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,  # or Ctrl-C would end it before it has cleaned up
        )
    try:
        yield supervisor
    finally:
        request_stop(supervisor)
        supervisor.wait()


def request_stop(supervisor: Process) -> None:
    """Tell a supervisor to end its command, and return without waiting."""
    if supervisor.stdin:
        supervisor.stdin.close()


def wait_until(is_ready: Callable[[str], bool], process: Process, log: Path) -> str | None:
    """Poll `is_ready` with the output so far. Return None, or the log's tail if it never holds."""
    deadline, text = time.monotonic() + STARTUP_SECONDS, ""
    # The supervisor deletes the log if the command dies, but an open file stays readable.
    with log.open(errors="replace") as output:
        while process.poll() is None and time.monotonic() < deadline:
            if is_ready(text := text + output.read()):
                return None
            time.sleep(FOLLOW_SECONDS)
        lines = (text + output.read()).splitlines()[-LOG_LINES_SHOWN:]
    return "\n".join(lines) or "It printed nothing."


def follow(log: Path, process: Process) -> Iterator[str]:
    """Yield the log's lines as they are written, until the process has ended."""
    with log.open("rb") as output:
        line, is_running = b"", True
        while is_running:
            is_running = process.poll() is None  # before reading, or the last lines could be lost
            while (line := line + output.readline()).endswith(b"\n"):
                yield line.decode(errors="replace")
                line = b""
            time.sleep(FOLLOW_SECONDS * is_running)
    if line:
        yield line.decode(errors="replace") + "\n"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
