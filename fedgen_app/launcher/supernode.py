"""Run `flower-supernode` from a site's folder, with an executor that runs only approved code.

It takes that command's flags.
"""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from fedgen_app.common.errors import FedGenError
from fedgen_app.launcher.bundles import approved_folder
from fedgen_app.launcher.same_user import SameUserOnly, require_socket_list
from fedgen_app.transport.flower_internals import run_supernode

RESTART_SECONDS = 1


def keep_executor_running(address: str) -> None:
    """Start the executor from the approved code, and again whenever it ends, as on an approval."""
    while True:
        paths = [str(approved_folder(Path.cwd())), os.environ.get("PYTHONPATH")]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        arguments = ["fedgen_app.launcher.executor", address, str(os.getpid())]
        subprocess.run([sys.executable, "-P", "-m", *arguments], env=environment)
        time.sleep(RESTART_SECONDS)


def start_executor(address: str) -> None:
    threading.Thread(target=keep_executor_running, args=[address], daemon=True).start()


if __name__ == "__main__":
    try:
        require_socket_list()
    except FedGenError as error:
        sys.exit(f"Error: {error}")
    run_supernode(SameUserOnly, start_executor)
