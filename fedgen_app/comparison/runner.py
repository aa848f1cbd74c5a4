"""Carrying out many runs, in this process or in several. Each is what `fedgen run` would do."""

import io
import multiprocessing
import os
import shutil
import signal
import threading
from collections.abc import Generator, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import redirect_stdout, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.comparison.plan import folder_name
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.recent import RecentFiles
from fedgen_app.engines.launch import launch
from fedgen_app.results.folder import RunFolder
from fedgen_app.server.request import RunRequest

Failure = str | None

CHANGED = "The data or your code changed during the comparison. Resume it once they are settled."

_of_this_worker = RecentFiles()


def carry_out(
    runs: Mapping[Path, Settings], jobs: int, files: RecentFiles
) -> Generator[tuple[Path, Failure]]:
    """Each run as it ends. One that fails does not stop the others."""
    if min(jobs, len(runs)) <= 1:
        yield from ((path, _attempt(path, settings, files)) for path, settings in runs.items())
        return
    files.clear()
    context, jobs = multiprocessing.get_context("spawn"), min(jobs, len(runs))
    lifeline, held_end = context.Pipe(duplex=False)
    threads = max(1, (os.cpu_count() or 1) // jobs)
    with ProcessPoolExecutor(jobs, context, _start_worker, (lifeline, threads)) as pool:
        try:
            paths = {pool.submit(_attempt, path, each): path for path, each in runs.items()}
            for future in as_completed(paths):
                yield paths[future], future.result()
        except BrokenExecutor:
            raise ResumableError("A worker was killed, perhaps for memory. Lower --jobs.") from None
        except BaseException:
            held_end.close()  # or leaving the pool would wait for every run
            raise


def _attempt(path: Path, settings: Settings, files: RecentFiles | None = None) -> Failure:
    folder = RunFolder(path)
    request = RunRequest(settings, folder, resume=folder.config.exists())
    if folder_name(settings) != path.name:
        raise ResumableError(CHANGED)
    try:
        with redirect_stdout(io.StringIO()):
            launch(request, files=files or _of_this_worker)
    except ResumableError:
        raise
    except FedGenError as error:
        return str(error)
    finally:
        if folder_name(settings) != path.name:
            # Or it would pass for a run on the files as they were.
            shutil.rmtree(path, ignore_errors=True)
            raise ResumableError(CHANGED)
    return None


def _start_worker(lifeline: Connection, threads: int) -> None:
    """It ends when its parent lets go of the line, which even a killed parent does."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    import torch

    torch.set_num_threads(threads)
