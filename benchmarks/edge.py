"""What a round costs a real node, beside stock Flower FedAvg on the very same deployment.

python benchmarks/edge.py [watch] [table]
"""

import json
import re
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd
from hosts import CLEAN, SERVER_ADDRESS, Command, Host, hosts
from runs import PLAIN, print_table

from fedgen_app.config.data import WindowSettings
from fedgen_app.config.settings import Settings
from fedgen_app.config.sources import load_settings
from fedgen_app.datasets.inspection import inspect_sites
from fedgen_app.datasets.public.watch import Watch
from fedgen_app.datasets.sites import Sites
from fedgen_app.deploy.scaffold import create

ROUNDS, STEPS, NODES, TABLE_ROWS = 8, 20, 3, 200_000
REPEATS = {"watch": 2, "table": 1}
STOCK = Path(__file__).with_name("stock")
OURS, PEER = "fedgen", "Stock FedAvg"

# It stands in for Flower's program, to learn each process's exact peak and CPU time.
METER = """#!{python} -S
import os, sys, time
began = time.time()
pid = os.posix_spawn({program!r}, sys.argv, os.environ)
_, _, used = os.wait4(pid, 0)
with open("meter.jsonl", "a") as log:
    print([began, used.ru_maxrss * 1024, used.ru_utime + used.ru_stime], file=log)
"""


@dataclass(frozen=True)
class Cost:
    """Per node and round, from the end of the first round to the end of the last."""

    seconds: float
    cpu: float
    down: float
    up: float
    peak: float  # of any message in the whole run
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
    programs = folder / ".venv" / "bin"
    programs.mkdir(parents=True)
    for program in CLEAN.glob("bin/flower-*"):
        (programs / program.name).symlink_to(program)
    meter = METER.format(python=CLEAN / "bin/python", program=str(CLEAN / "bin/flwr-clientapp"))
    (programs / "flwr-clientapp").write_text(meter)
    (programs / "flwr-clientapp").chmod(0o700)
    for source in map(Path, sites.sources(name)):
        (folder / "data" / source.name).symlink_to(source)
    for split in ("train", "validation"):
        rows = sites.table(name, split, schema.plan)
        inputs, labels = schema.prepare(rows.columns)[:], schema.task.encode_targets(rows.labels)
        np.savez(folder / f"{split}.npz", inputs=inputs, labels=labels)


def measure(nodes: list[Host], run: Command) -> Cost:
    began, marks = time.time(), []
    for line in run:
        if re.match(r"Round +\d+/", line):
            marks.append((time.time(), np.mean([node.traffic() for node in nodes], axis=0)))
    assert (run.finish(), len(marks)) == (0, ROUNDS)
    whole = time.time() - began
    time.sleep(3)  # for the last processes to end
    (first, before), (last, after) = marks[0], marks[-1]
    logs = [(node.folder / "meter.jsonl").read_text().splitlines() for node in nodes]
    messages = np.array([json.loads(line) for log in logs for line in log])
    messages = messages[messages[:, 0] > began]
    # By messages in a round, since a line of the log may come after the next process has started.
    during = messages[(messages[:, 0] > first) & (messages[:, 0] < last)]
    per_round = round(len(during) / len(nodes) / (ROUNDS - 1))
    down, up = (after - before) / (ROUNDS - 1)
    cpu = during[:, 2].mean() * per_round
    return Cost((last - first) / (ROUNDS - 1), cpu, down, up, messages[:, 1].max(), whole)


def compare(case: str, work: Path) -> None:
    settings = {"watch": watch, "table": table}[case](work)
    deployed, sites = (
        create(work / "deployment", settings, host=SERVER_ADDRESS),
        Sites(settings.data, 0),
    )
    schema = inspect_sites(sites, settings).schema
    for name in sites.names:
        equip(work / "deployment" / "nodes" / name, sites, name, schema)
    keys = f"rounds={ROUNDS} nodes={NODES} steps={STEPS} "
    keys += f"inputs={schema.row_shape[-1]} classes={len(schema.task.classes)}"
    stock = ["flwr", "run", STOCK, "fedgen", "--stream", "--run-config"]
    commands = {
        OURS: ["fedgen", "deploy", "run", deployed.path],
        PEER: [*stock, keys],
        f"{PEER}, no validation": [*stock, f"{keys} validate=false"],
    }
    costs = {name: [] for name in commands}
    with hosts(deployed) as (server, named):
        nodes = list(named.values())
        for _ in range(REPEATS[case]):
            for name, command in commands.items():
                costs[name].append(measure(nodes, Command(server, *command)))
        idle = mean(sum(each.memory_info().rss for each in node.processes()) for node in nodes)

    def row(name: str) -> list[str]:
        own = Cost(*np.mean([list(vars(each).values()) for each in costs[name]], axis=0))
        ratios = [
            f"{a.seconds / b.seconds:.2f}" for a, b in zip(costs[OURS], costs[name], strict=True)
        ]
        return [
            name,
            f"{own.seconds:.1f}",
            "" if name == OURS else ", ".join(ratios),
            f"{own.cpu:.1f}",
            f"{max(each.peak for each in costs[name]) / 1e6:.0f}",
            f"{own.down / 1e3:.0f} and {own.up / 1e3:.0f}",
            f"{own.whole:.0f}",
        ]

    heads = [case, "Round, s", "fedgen's share", "CPU, s", "Peak, MB", "Down and up, kB", "Run, s"]
    print_table(heads, map(row, commands))
    print(f"An idle SuperNode takes {idle / 1e6:.0f} MB besides.\n", flush=True)


if __name__ == "__main__":
    for case in sys.argv[1:] or REPEATS:
        with tempfile.TemporaryDirectory() as work:
            compare(case, Path(work))
