"""A round of LGFL's reviews, with its messages and seals, against a plain loop that only scores."""

import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import torch
from plain import Rows, accuracy
from runs import print_table
from torch import nn
from workload import summary_of, write_workload

from fedgen_app.builders.network import initial_network
from fedgen_app.config.sources import load_settings
from fedgen_app.datasets.inspection import inspect_sites
from fedgen_app.datasets.sites import Sites
from fedgen_app.strategies.personal.election import Reviewers
from fedgen_app.strategies.personal.loop import PersonalLoop

LGFL = {"strategy": "lgfl", "rounds": 1, "personal.rounds": 8, "lgfl.patience": None}
LGFL |= {"lgfl.refits": [], "lgfl.reviewers": 5, "personal.metric": "accuracy"}  # as the loop does


def review_plainly(
    network: nn.Module, rows: dict[str, Rows], panels: Reviewers, shares: list[float]
) -> None:
    """Each blend is loaded once for all its reviewers, and the global model is scored once."""
    start = {name: values.clone() for name, values in network.state_dict().items()}
    adapted = {name: values + 0.01 for name, values in start.items()}
    for reviewer in {name for panel in panels.values() for name in panel}:
        accuracy(network, rows[reviewer])
    for panel in panels.values():
        for share in shares:
            network.load_state_dict({n: start[n].lerp(adapted[n], share) for n in start})
            for reviewer in panel:
                accuracy(network, rows[reviewer])
    network.load_state_dict(start)


def compare(config: Path | str, overrides: dict[str, Any]) -> list[str]:
    """After each of the product's rounds, the plain loop gives the same reviews."""
    settings = load_settings(str(config), overrides)
    sites = Sites(settings.data, settings.seed)
    schema, rows = inspect_sites(sites, settings).schema, {}
    for name in sites.training:
        table = sites.table(name, "validation", schema.plan)
        arrays = schema.prepare(table.columns)[:], schema.task.encode_targets(table.labels)
        rows[name] = torch.from_numpy(arrays[0]), torch.from_numpy(arrays[1])
    network, gather = initial_network(settings.model, schema, 0), PersonalLoop._gather_reviews
    shares, turns = [*filter(None, settings.lgfl.blends), 1.0], []

    def timed(loop: PersonalLoop, *arguments: Any) -> Any:
        started, reviews = time.perf_counter(), gather(loop, *arguments)
        between = time.perf_counter()
        review_plainly(network, rows, loop.progress.reviewers, shares)
        turns.append((between - started, time.perf_counter() - between, len(reviews)))
        return reviews

    with mock.patch.object(PersonalLoop, "_gather_reviews", timed):
        summary_of(config, overrides)
    ours, plain, count = map(median, zip(*turns[1:], strict=True))
    ratio = median(theirs / own for own, theirs, _ in turns[1:])
    return [f"{count:.0f}", f"{ours:.3f}", f"{plain:.3f}", f"{ratio:.2f}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        cases = {"W100": (write_workload(Path(work)), LGFL)}
        cases |= {f"watch, {m}": ("watch", LGFL | {"model": m}) for m in ("mlp", "cnn", "gru")}
        print_table(
            ["", "Reviews", "fedgen, s", "Plain loop, s", "Speed-up"],
            ([name, *compare(*case)] for name, case in cases.items()),
        )
