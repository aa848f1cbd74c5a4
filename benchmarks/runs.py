"""Many runs of the product, one per core."""

import contextlib
import io
import json
import multiprocessing
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from fedgen_app.config.run_config import RunRequest
from fedgen_app.config.sources import load_settings
from fedgen_app.engines.local import run_locally

Overrides = dict[str, Any]
Summary = dict[str, Any]

FEDAVG: Overrides = {"strategy": "fedavg"}
NOTHING_INJECTED: Overrides = {"data.inject": []}
ORACLE = FEDAVG | NOTHING_INJECTED
AS_PRINTED: Overrides = {"fedgen.normalise": False, "fedgen.alpha": 10, "fedgen.close-below": None}


def summary_of(overrides: Overrides) -> Summary:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        request = RunRequest.fresh(load_settings("watch", overrides), Path(out))
        run_locally(request, nodes=1)
        summary: Summary = json.loads(request.folder.summary.read_text())
    return summary


def run_cases(cases: Sequence[Overrides], repeats: Sequence[Overrides]) -> Iterator[list[Summary]]:
    """For each case, its summary under each of `repeats`."""
    with multiprocessing.get_context("spawn").Pool() as pool:
        summaries = pool.imap(summary_of, [case | repeat for case in cases for repeat in repeats])
        for _ in cases:
            yield [next(summaries) for _ in repeats]


def masked(summaries: Sequence[Summary]) -> str:
    """Table cells: the injected and the real features masked, as totals over the runs."""
    if not summaries[0]["gates"]:
        return "- | -"
    injected = sum(len(each["injected"]) for each in summaries)
    real = sum(len(each["gates"]) for each in summaries) - injected
    hits = sum(len({*each["suppressed"]} & {*each["injected"]}) for each in summaries)
    false_alarms = sum(len(each["suppressed"]) for each in summaries) - hits
    return f"{f'{hits} of {injected}' if injected else '-'} | {false_alarms} of {real}"
