"""Run `flower-supernode` from a site's folder, with an executor that runs only approved code.

It takes that command's flags.
"""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.threads import shorten_spin_waits
from fedgen_app.launcher import connection
from fedgen_app.launcher.bundles import approved_folder
from fedgen_app.launcher.same_user import SameUserOnly, require_socket_list
from fedgen_app.node.release import log_error
from fedgen_app.transport.flower_internals.supernode import run_supernode

RESTART_SECONDS = 1


class Executor:
    """The executor's input is a pipe, on which a byte says that a task is waiting."""

    def __init__(self) -> None:
        self._input, self._announcements = os.pipe()
        os.set_blocking(self._announcements, False)

    def start(self, address: str) -> None:
        threading.Thread(target=self._keep_running, args=[address], daemon=True).start()

    def announce_task(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._announcements, b".")

    def _keep_running(self, address: str) -> None:
        """Start it from the approved code, and again whenever it ends, as on an approval."""
        while True:
            paths = [str(approved_folder(Path.cwd())), os.environ.get("PYTHONPATH")]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
            arguments = ["fedgen_app.launcher.executor", address, str(os.getpid())]
            command = [sys.executable, "-P", "-m", *arguments]
            subprocess.run(command, stdin=self._input, env=environment)
            time.sleep(RESTART_SECONDS)


if __name__ == "__main__":
    try:
        require_socket_list()
    except FedGenError as error:
        sys.exit(f"Error: {error}")
    shorten_spin_waits()
    executor = Executor()
    run_supernode(SameUserOnly, executor.start, executor.announce_task, connection.carry_out)
    # Flower returns only after an error, which it has logged, and its web server would live on.
    log_error("The node has stopped. Start it again, as its service does.")
    os._exit(1)
