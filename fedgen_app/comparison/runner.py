"""This module executes runs as `fedgen run` would, in this process or in a pool of workers."""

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
from fedgen_app.datasets.rows.recent import RecentFiles
from fedgen_app.engines.launch import launch
from fedgen_app.results.folder import RunFolder
from fedgen_app.server.request import RunRequest

INPUTS_CHANGED = "The data or your code changed during the comparison. Resume after the last edit."

_worker_files = RecentFiles()


def run_all(
    runs: Mapping[Path, Settings], jobs: int, files: RecentFiles
) -> Generator[tuple[Path, str | None]]:
    """Yield each run's path and error, if any, as it ends. A failure does not stop the others."""
    if min(jobs, len(runs)) <= 1:
        yield from ((path, _run_one(path, settings, files)) for path, settings in runs.items())
        return
    files.clear()
    context, jobs = multiprocessing.get_context("spawn"), min(jobs, len(runs))
    worker_end, parent_end = context.Pipe(duplex=False)
    threads = max(1, (os.cpu_count() or 1) // jobs)
    with ProcessPoolExecutor(jobs, context, _start_worker, (worker_end, threads)) as pool:
        try:
            paths = {pool.submit(_run_one, path, each): path for path, each in runs.items()}
            for future in as_completed(paths):
                yield paths[future], future.result()
        except BrokenExecutor:
            raise ResumableError("A worker was killed, perhaps for memory. Lower --jobs.") from None
        except BaseException:
            parent_end.close()  # or leaving the pool would wait for every run
            raise


def _run_one(path: Path, settings: Settings, files: RecentFiles | None = None) -> str | None:
    folder = RunFolder(path)
    request = RunRequest(settings, folder, resume=folder.config.exists())
    if folder_name(settings) != path.name:
        raise ResumableError(INPUTS_CHANGED)
    try:
        with redirect_stdout(io.StringIO()):
            launch(request, files=files or _worker_files)
    except ResumableError:
        raise
    except FedGenError as error:
        return str(error)
    finally:
        if folder_name(settings) != path.name:
            # Otherwise it would be reused as a run on the unchanged files.
            shutil.rmtree(path, ignore_errors=True)
            raise ResumableError(INPUTS_CHANGED)
    return None


def _start_worker(worker_end: Connection, threads: int) -> None:
    """Make this worker exit when the parent's end of the pipe closes, even if it was killed."""

    def exit_with_parent() -> None:
        with suppress(EOFError, OSError):
            worker_end.recv()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    import torch

    torch.set_num_threads(threads)
