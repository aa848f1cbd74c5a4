"""What a round costs a real node, beside stock Flower FedAvg on a like deployment.

PYTHONPATH=. python benchmarks/edge.py [watch] [table] [job]
"""

import contextlib
import json
import re
import sys
import tempfile
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from runs import PLAIN, print_table

from fedgen_app.config.data import WindowSettings
from fedgen_app.config.settings import Settings
from fedgen_app.config.sources import load_settings
from fedgen_app.datasets.inspection import inspect_sites
from fedgen_app.datasets.public.watch import Watch
from fedgen_app.datasets.sites import Sites
from fedgen_app.deploy.scaffold import create
from tests.hosts import SERVER_ADDRESS, Command, Host, hosts

ROUNDS, STEPS, NODES, TABLE_ROWS = 6, 20, 3, 200_000
STOCK = Path(__file__).with_name("stock")
PUMPS = Path(__file__).parents[1] / "examples" / "pumps"
OURS, PEER = "fedgen", "Stock FedAvg"

# A site's launcher would refuse the stock app.
STOCK_COMMAND = "exec flower-supernode"
SAMPLE_SECONDS = 0.25


@dataclass(frozen=True)
class Cost:
    """Per node and round, from the end of the first round to the end of the last."""

    seconds: float
    cpu: float
    down: float
    up: float
    peak: float  # of all a node's processes together, in the whole run
    whole: float


def watch(work: Path) -> Settings:
    """Three people's recordings, each in a file of their own."""
    watch = Watch(WindowSettings())._data
    for person in range(1, NODES + 1):
        recordings = [
            pd.DataFrame(watch["X"][at], columns=watch["X_labels"]).assign(
                take=at, label=watch["y"][at]
            )
            for at in np.flatnonzero(watch["subject"] == person)
        ]
        pd.concat(recordings).to_csv(work / f"person-{person}.csv", index=False)
    return settings_for(work, {"recording": "take", "window": {"length": 100}})


def table(work: Path) -> Settings:
    """Made up: twenty numbers and five categories."""
    for site in range(NODES):
        generator = np.random.default_rng(site)
        rows = pd.DataFrame(generator.normal(size=(TABLE_ROWS, 20)).round(4)).add_prefix("x")
        for column in range(5):
            rows[f"kind{column}"] = generator.choice(list("abcdef"), TABLE_ROWS)
        rows["label"] = rows.x0 + rows.x1 + generator.normal(size=TABLE_ROWS) > 0
        rows.to_csv(work / f"site-{site}.csv", index=False)
    return settings_for(work, {})


def settings_for(work: Path, data: dict) -> Settings:
    data = data | {"train": f"{work}/*.csv"}
    return load_settings(PLAIN | {"data": data, "rounds": ROUNDS, "training.steps": STEPS})


def equip(folder: Path, sites: Sites, name: str, schema) -> None:
    for source in map(Path, sites.sources(name)):
        (folder / "data" / source.name).symlink_to(source)
    for split in ("train", "validation"):
        rows = sites.table(name, split, schema.plan)
        inputs, labels = schema.prepare(rows.columns)[:], schema.task.encode_targets(rows.labels)
        np.savez(folder / f"{split}.npz", inputs=inputs, labels=labels)


def usage(node: Host) -> tuple[float, float]:
    """Return a node's CPU seconds so far, and its memory, in which a shared page counts once."""
    seconds, own, shared = 0, 0, [0]
    for process in node.processes():
        with contextlib.suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])  # with those of children that have ended
            memory = process.memory_full_info()
            own, shared = own + memory.uss, [*shared, memory.rss - memory.uss]
    return seconds, own + max(shared)


def measure(nodes: list[Host], run: Command) -> Cost:
    began, marks, peaks = time.time(), [], []

    def sample() -> None:
        while run.process.poll() is None:
            peaks.append(usage(nodes[0])[1])
            time.sleep(SAMPLE_SECONDS)

    (sampler := threading.Thread(target=sample)).start()
    for line in run:
        if re.match(r"Round +\d+/", line):
            by_node = [(time.time(), usage(node)[0], *node.traffic()) for node in nodes]
            marks.append(np.mean(by_node, axis=0))
    assert (run.finish(), len(marks)) == (0, ROUNDS)
    sampler.join()
    return Cost(*(marks[-1] - marks[0]) / (ROUNDS - 1), max(peaks), time.time() - began)


def compare(case: str, work: Path) -> None:
    settings = {"watch": watch, "table": table}[case](work)
    sites = Sites(settings.data, 0)
    schema = inspect_sites(sites, settings).schema
    deployed = {name: create(work / name, settings, host=SERVER_ADDRESS) for name in "ab"}
    for folder in work.glob("?/nodes/*"):
        equip(folder, sites, folder.name, schema)
    for policy in work.glob("a/nodes/*/node.toml"):
        policy.write_text(policy.read_text().replace("updates = false", "updates = true"))
    for script in work.glob("b/nodes/*/start.sh"):
        script.write_text(re.sub(r"exec python3 .*supernode", STOCK_COMMAND, script.read_text()))
    keys = f"rounds={ROUNDS} nodes={NODES} steps={STEPS} "
    keys += f"inputs={schema.row_shape[-1]} classes={len(schema.task.classes)}"
    stock = ["flwr", "run", STOCK, "fedgen", "--stream", "--run-config"]
    ours = ["fedgen", "deploy", "run", deployed["a"].path]
    commands = {
        "a": {OURS: ours, f"{OURS}, plain sums": [*ours, "--set=privacy.secure-aggregation=false"]},
        "b": {PEER: [*stock, keys]},
    }
    costs = defaultdict(list)
    for folder in commands:
        with hosts(deployed[folder]) as (server, nodes):
            for name, command in commands[folder].items():
                costs[name].append(measure([*nodes.values()], Command(server, *command)))

    def row(name: str) -> list[str]:
        own = Cost(*np.mean([list(vars(each).values()) for each in costs[name]], axis=0))
        ratios = [
            f"{a.seconds / b.seconds:.3f}" for a, b in zip(costs[name], costs[PEER], strict=True)
        ]
        return [
            name,
            f"{own.seconds:.2f}",
            "" if name == PEER else ", ".join(ratios),
            f"{own.cpu:.2f}",
            f"{max(each.peak for each in costs[name]) / 1e6:.0f}",
            f"{own.down / 1e3:.0f} and {own.up / 1e3:.0f}",
            f"{own.whole:.0f}",
        ]

    heads = [
        case,
        "Round, s",
        "Share of stock's",
        "CPU, s",
        "Peak, MB",
        "Down and up, kB",
        "Run, s",
    ]
    print_table(heads, map(row, costs))


def whole_job(work: Path) -> None:
    """Time a default run on the pumps example, from the command to the report."""
    data = {"train": f"{PUMPS}/sites/*.csv", "test": f"{PUMPS}/west.csv", "label": "outcome"}
    settings = load_settings({"data": data, "data.sites.east.factors.pressure": 0.06895})
    deployed = create(work / "deployment", settings, host=SERVER_ADDRESS)
    for file in [*PUMPS.glob("sites/*.csv"), PUMPS / "west.csv"]:
        (work / "deployment/nodes" / file.stem / "data" / file.name).symlink_to(file)
    with hosts(deployed) as (server, _):
        began, out = time.time(), deployed.runs / "job"
        assert not Command(server, "fedgen", "deploy", "run", deployed.path, "--out", out).finish()
        seconds, summary = time.time() - began, json.loads((out / "summary.json").read_text())
    row = f"{seconds:.0f}", summary["rounds_completed"], f"{summary['seconds_per_round']:.2f}"
    print_table(["Default job at four sites, s", "Rounds", "Round, s"], [row])


if __name__ == "__main__":
    for case in sys.argv[1:] or ["watch", "table", "job"]:
        with tempfile.TemporaryDirectory() as work:
            whole_job(Path(work)) if case == "job" else compare(case, Path(work))
