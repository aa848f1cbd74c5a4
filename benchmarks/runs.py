"""Many runs of the product, one per core."""

import contextlib
import io
import json
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

import fedgen_app
from fedgen_app.config.keys import is_name
from fedgen_app.config.yaml_text import parse_yaml

Overrides = dict[str, Any]
Summary = dict[str, Any]

NO_EXTRAS: Overrides = {"evaluation.folds": 0, "evaluation.local-models": False}
NO_EXTRAS |= {"evaluation.reduced-models": False, "evaluation.importance": False}
# The papers' protocol: a plain network for a fixed number of rounds, and its last model as it is.
PLAIN: Overrides = {"model.name": "mlp-or-cnn", "rounds": 10, "patience": None}
PLAIN |= NO_EXTRAS | {"deliver": "last", "calibrate": False}
FEDAVG: Overrides = {"strategy": "fedavg"}
NOTHING_INJECTED: Overrides = {"data.inject": []}
ORACLE = FEDAVG | NOTHING_INJECTED
PAPER: Overrides = {"fedgen.guard": False}
AS_PRINTED = PAPER | {"fedgen.normalise": False, "fedgen.alpha": 10, "fedgen.close-below": None}


def summary_of(overrides: Overrides) -> Summary:
    """The key `config` names a preset, or a file in `configs/` with paths from `FEDGEN_DATA`."""
    torch.set_num_threads(1)
    config: Any = overrides.pop("config", "watch")
    if (file := Path(__file__).with_name("configs") / f"{config}.yaml").exists():
        config = parse_yaml(file.read_bytes(), file.name, is_name)
        os.chdir(os.environ["FEDGEN_DATA"])
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        return fedgen_app.run(config, NO_EXTRAS | overrides, out=out).summary


def run_cases(cases: Sequence[Overrides], repeats: Sequence[Overrides]) -> Iterator[list[Summary]]:
    """For each case, its summary under each of `repeats`."""
    with multiprocessing.get_context("spawn").Pool() as pool:
        summaries = pool.imap(summary_of, [case | repeat for case in cases for repeat in repeats])
        for _ in cases:
            yield [next(summaries) for _ in repeats]


def recorded(
    outcome_of: Callable[[Any], Summary],
    runs: Iterable[Hashable],
    record: Path,
    run_of: Callable[[Summary], Hashable],
) -> dict[Hashable, Summary]:
    """Outcomes by run. Each is added to the file `record`, and none that is there is repeated."""
    record.parent.mkdir(exist_ok=True)
    lines = record.read_text().splitlines() if record.exists() else []
    known = {run_of(each): each for each in map(json.loads, lines)}
    missing = [run for run in dict.fromkeys(runs) if run not in known]
    with multiprocessing.get_context("spawn").Pool() as pool, record.open("a") as file:
        for outcome in pool.imap_unordered(outcome_of, missing):
            known[run_of(outcome)] = outcome
            print(json.dumps(outcome), file=file, flush=True)
    return known


def print_table(heads: Sequence[object], rows: Iterable[Iterable[object]]) -> None:
    for row in (heads, ["---"] * len(heads), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def masked(summaries: Sequence[Summary]) -> str:
    """Table cells: the injected and the real features masked, as totals over the runs."""
    if not summaries[0]["gates"]:
        return "- | -"
    injected = sum(len(each["injected"]) for each in summaries)
    real = sum(len(each["gates"]) for each in summaries) - injected
    hits = sum(len({*each["suppressed"]} & {*each["injected"]}) for each in summaries)
    false_alarms = sum(len(each["suppressed"]) for each in summaries) - hits
    return f"{f'{hits} of {injected}' if injected else '-'} | {false_alarms} of {real}"
