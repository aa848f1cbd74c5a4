"""Measure the audit's time and traffic on wide data, against the same run's training rounds."""

import contextlib
import io
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from runs import PLAIN

from fedgen_app.client_app import app
from fedgen_app.config.sources import load_settings
from fedgen_app.server.experiment import run_experiment
from fedgen_app.server.request import RunRequest
from fedgen_app.transport.envelope import payload_of
from fedgen_app.transport.jobs import pack_outcomes, unpack_jobs, unpack_outcomes
from fedgen_app.transport.local_grid import LocalGrid

ROWS, SITES, ROUNDS = 5000, 5, 10
AUDIT, TRAIN = "query.audit", "train"


class Metered(LocalGrid):
    """An exchange's time runs until the next begins, so the server's work counts too."""

    def __init__(self) -> None:
        super().__init__(app, SITES)
        self.seconds, self.sent = Counter[str](), Counter[str]()
        self._stage, self._began = "", time.perf_counter()

    def push_messages(self, messages):
        self.seconds[self._stage] += time.perf_counter() - self._began
        kinds = [job.message_type for job in unpack_jobs(messages[0].content)[1]]
        self._stage = AUDIT if kinds and kinds[0].startswith(AUDIT) else TRAIN * (TRAIN in kinds)
        self._began = time.perf_counter()
        return super().push_messages(messages)

    def pull_messages(self, message_ids):
        replies = super().pull_messages(message_ids)
        packed = (pack_outcomes(unpack_outcomes(each.content)) for each in replies)
        self.sent[self._stage] += sum(len(payload_of(each)) for each in packed)
        return replies


def table(kind: str) -> pd.DataFrame:
    generator = np.random.default_rng(0)
    label, site = generator.integers(0, 2, ROWS), np.arange(ROWS) % SITES
    if kind == "text":
        words = generator.zipf(1.3, (ROWS, 30)) + label[:, None] * (np.arange(30) < 3) * 7
        frame = pd.DataFrame({"text": [" ".join(f"w{each}" for each in row) for row in words]})
    else:
        values = generator.normal(size=(ROWS, 5000)) + label[:, None] * (np.arange(5000) < 50) / 3
        frame = pd.DataFrame(values.astype(np.float32)).add_prefix("x")
    agrees = generator.random(ROWS) < 0.8 + site % 2 / 10
    return frame.assign(label=label, site=site, shortcut=np.where(agrees == label, "p", "q"))


if __name__ == "__main__":
    print("| Data | Audit, s | Ten rounds, s | Audit, kB from a site | One round, kB | Masked |")
    print("|---" * 6 + "|")
    for kind in ("text", "5,000 columns"):
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            table(kind).to_parquet(file := Path(folder) / "rows.parquet")
            settings = load_settings(
                {"data": {"train": file, "client": "site"}}, PLAIN | {"rounds": ROUNDS}
            )
            request, grid = RunRequest.fresh(settings, Path(folder) / "run"), Metered()
            run_experiment(grid, request)
            masked = request.folder.read_summary()["suppressed"]
        times = f"{grid.seconds[AUDIT]:.1f} | {grid.seconds[TRAIN]:.1f}"
        audit, one_round = grid.sent[AUDIT] / SITES, grid.sent[TRAIN] / SITES / ROUNDS
        sizes = f"{audit / 1000:,.0f} | {one_round / 1000:,.0f}"
        print(f"| {kind} | {times} | {sizes} | {', '.join(masked)} |")
