"""Runs of the personal strategies that share one global model, with a node for each client.

Outcomes are added to WORK/record.jsonl, and none that is there is repeated.
"""

import contextlib
import io
import json
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import FileLock
from flwr.app import Message
from personal_data import CONFIGS, Config, unseen_faces
from runs import recorded

import fedgen_app
from fedgen_app.client_app import app
from fedgen_app.config.sources import load_settings
from fedgen_app.queries import personal
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.folder import RunFolder
from fedgen_app.server.experiment import run_experiment
from fedgen_app.server.request import RunRequest
from fedgen_app.transport.envelope import payload_of
from fedgen_app.transport.jobs import pack_outcomes, unpack_jobs, unpack_outcomes
from fedgen_app.transport.local_grid import LocalGrid

NODES = 30
Outcome = dict[str, Any]


class Run(NamedTuple):
    data: str
    seed: int
    overrides: str  # as JSON

    @classmethod
    def of(cls, data: str, seed: int, overrides: Config) -> "Run":
        return cls(data, seed, json.dumps(overrides, sort_keys=True))


class Metered(LocalGrid):
    """Counts the bytes to and from the nodes, by kind of request."""

    def __init__(self) -> None:
        super().__init__(app, NODES)
        self.sent: Counter[str] = Counter()

    def _deliver(self, message: Message) -> Message:
        reply, jobs = super()._deliver(message), unpack_jobs(message.content)[1]
        packed = pack_outcomes(unpack_outcomes(reply.content))  # as a real node would send it
        self.sent[jobs[-1].message_type if jobs else "clients"] += sum(
            len(payload_of(each)) + len(each["manifest"]["json"])
            for each in (message.content, packed)
        )
        return reply


def _global_model(work: Path, name: str, config: Config, base: str) -> tuple[Checkpoint, int]:
    """Trained once, by a run whose own personalisation is thrown away. Also its bytes."""
    folder, meter = RunFolder(work / name), work / f"{name}.bytes"
    cheap = {"base": base, "election": "least-similar", "reviewers": 1, "refits": []}
    with FileLock(work / f"{name}.lock"):
        if not meter.exists():
            settings = load_settings(
                config, {"strategy": "lgfl", "lgfl": cheap, "personal.rounds": 1}
            )
            run_experiment(grid := Metered(), RunRequest.fresh(settings, folder.path))
            meter.write_text(str(grid.sent["train"]))
    return Checkpoint.read(folder.checkpoint), int(meter.read_text())


def _by_race(work: Path, folder: Path, clients: Iterable[str]) -> dict[str, list[float]]:
    """Each model's accuracy for each group, on faces that no client holds."""
    faces = unseen_faces(work)
    model, found = fedgen_app.load(folder), {}
    for client in [*clients, *[None] * RunFolder(folder).model.exists()]:
        with warnings.catch_warnings(action="ignore"):  # of outliers, in hundreds of columns
            right = model.predict(faces, client)["prediction"] == faces["gender"]
        found[client or "global"] = right.groupby(faces["race"]).mean().tolist()
    return found


def outcome_of(work: Path, run: Run) -> Outcome:
    torch.set_num_threads(1)
    config = CONFIGS[run.data](work, run.seed) | {"seed": run.seed}
    settings, grid, before = load_settings(config, json.loads(run.overrides)), Metered(), 0
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        request = RunRequest.fresh(settings, Path(out))
        if base := settings.global_strategy:
            trained, before = _global_model(work, f"{run.data}-{run.seed}-{base}", config, base)
            request.folder.claim(settings)
            del trained.strategy.attributes["personal"]
            replace(trained, settings=settings).write(request.folder.checkpoint)
            request, grid = replace(request, resume=True), Metered()
        run_experiment(grid, request)
        summary = fedgen_app.load(out).summary
        clients = summary["personal"]["clients"]
        groups = _by_race(work, Path(out), clients) if run.data == "fairface" else None
    # The last two exchanges carry models for testing, which is no part of a method.
    method = {personal.ENROL.name, personal.ADAPT.name, personal.REVIEW.name}
    sent = {"global": before, "personal": sum(grid.sent[each] for each in method)}
    kept = {
        key: summary[key] for key in ("personal", "suppressed", "injected", "task", "gain_by_site")
    }
    return {"run": run, "bytes": sent, "groups": groups, **kept}


def outcomes_of(runs: Iterable[Run], work: Path) -> dict[Run, Outcome]:
    work.mkdir(parents=True, exist_ok=True)
    record = work / "record.jsonl"
    return recorded(partial(outcome_of, work), runs, record, lambda each: Run(*each["run"]))
