"""Answer a SuperNode's messages with the site's own copy of fedgen, if the run brings the same.

Nothing of a run's bundle is ever unpacked or imported. Each run gets a fork of this process,
which has the libraries loaded and no rows.
"""

import gc
import importlib
import multiprocessing
import os
import select
import sys
import threading
import time
from functools import lru_cache, partial
from pathlib import Path

from flwr.app import Context, Error, Message

from fedgen_app.client_app import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.launcher.bundles import PACKAGE, Bundle, approved_folder, keep_pending
from fedgen_app.launcher.same_user import is_own_port
from fedgen_app.launcher.worker import Workers
from fedgen_app.node import send_log
from fedgen_app.node.config import state_folder
from fedgen_app.node.release import log_error
from fedgen_app.transport.flower_internals.tasks import TaskQueue
from fedgen_app.transport.jobs import FAILED

PRELOADED = ("runtime", "train_handler", "evaluate_handlers", "regression_handlers", "local_model")
POLL_SECONDS = 1  # besides each task that the SuperNode announces


def answer(approved: str, content: bytes, message: Message, context: Context) -> Message:
    """Answer the message if `content` is the approved bundle, and otherwise refuse."""
    name, state = context.node_config.get("client", "A site"), state_folder(context)
    try:
        if (bundle := _bundle_in(content)).hash == approved:
            return app(message, context)
        keep_pending(state, bundle, content)
        reason = (
            f"{name} has not approved this run's code, {bundle.hash}. To inspect and approve it, "
            "its owner runs: ./site.sh approve"
        )
    except FedGenError as error:
        reason = f"{name}: {error}"
    log_error(reason)
    query, error_reply = message.metadata.message_type, Error(FAILED, reason)
    send_log.append(state, [send_log.Entry.of("", query, "", error_reply)])
    return Message(error_reply, reply_to=message)


def serve(address: str, parent: int) -> None:
    """Serve until the SuperNode ends, or other code is approved."""
    for module in PRELOADED:
        importlib.import_module(f"fedgen_app.node.{module}")
    handle = partial(answer, Bundle.installed().hash)
    # Another account may have taken the port first, and would then choose the node's config.
    while os.getppid() == parent and not is_own_port(address):
        time.sleep(0.1)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    queue = TaskQueue(address)
    workers = Workers(partial(queue.carry_out, answer=handle))
    gc.freeze()  # so that a worker's collector copies none of these pages
    while approved_folder(Path.cwd()).samefile(PACKAGE.parent):
        if task := queue.acquire():
            workers.answer(task)
        workers.retire_if_idle()
        if select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
            os.read(sys.stdin.fileno(), 1)
    workers.retire()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(POLL_SECONDS)
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(0)


@lru_cache(maxsize=1)
def _bundle_in(content: bytes) -> Bundle:
    return Bundle.of_archive(content)


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
