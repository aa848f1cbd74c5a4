"""Run a command until standard input closes, then end all that it started and delete FOLDER.

    python supervisor.py FOLDER COMMAND...

The input closes however the parent ends, even by `kill -9`. Flower's and Ray's processes detach
from their parents, so a signal to one process group would miss them.
"""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable

import psutil

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 2


def supervise(folder: str, command: list[str]) -> int:
    """Return the exit code of a command that ended by itself, as a shell would, and else 0."""
    if sys.platform == "linux":
        # Orphans then become this process's children, rather than vanishing from its tree.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    parent = threading.Thread(target=os.read, args=(sys.stdin.fileno(), 1), daemon=True)
    parent.start()
    while parent.is_alive() and child.poll() is None:
        parent.join(timeout=0.1)
    code = child.returncode or 0
    if folder:
        # Nothing there needs saving. A server that outlived its workers would record a round
        # without their clients, so all are frozen before any is killed.
        _end_descendants(psutil.Process.suspend, timeout=0)
    else:
        _end_descendants(psutil.Process.terminate)
    while _end_descendants(psutil.Process.kill):
        pass
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
    return code if code >= 0 else 128 - code


def _end_descendants(end: Callable[[psutil.Process], None], timeout: float = GRACE_SECONDS) -> bool:
    """Apply `end` to every descendant process, and tell whether there were any."""
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with contextlib.suppress(psutil.NoSuchProcess):
            end(process)
    psutil.wait_procs(descendants, timeout=timeout)
    return bool(descendants)


if __name__ == "__main__":
    sys.exit(supervise(sys.argv[1], sys.argv[2:]))
