"""How many questions clean data raises. `FEDGEN_DATA` names the folder that holds it.

Each table with natural sites is read with its own choice of features and roles, with nothing but
its label, sites and leaks named, and with every site held out in turn. Give `-v` for the texts.

The thresholds were chosen on this data, so other clean data may raise more.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from fedgen_app.config.sources import PRESETS, load_settings
from fedgen_app.datasets.inspection import Inspection, inspect_sites
from fedgen_app.datasets.sites import Sites

DATA = Path(os.environ["FEDGEN_DATA"])
MOST_TURNS = 8
Config = tuple[str, Any, dict[str, Any]]  # its title, a preset or settings, and overrides


def presets() -> Iterator[Config]:
    """Texts and images are read as they are, since an encoder changes no question."""
    for name in sorted(PRESETS):
        if name.startswith(("cifar", "fairface")):
            label = {"cifar10": "label", "cifar100": "fine_label", "fairface": "gender"}[name]
            train, *others = sorted(
                (DATA / name).glob("*.parquet"), key=lambda file: file.stem != "train"
            )
            data = {"train": train, "test": others, "label": label, "partition": {"clients": 20}}
            yield name, {"data": data}, {"data.image.size": 8}
        else:
            yield name, name, {"data.text.model": None} if name in ("sst2", "ag-news") else {}
    yield "har, a client for each subject", "har", {"data.scaling": "robust", "data.min-count": 5}
    logs = {"train": DATA / "bpic2015/*.xes.gz", "label": "case:SUMleges > 500", "prefix": 20}
    yield "bpic, a client for each log", {"data": logs | {"test-clients": "BPIC15_5"}}, {}
    yield "heart, without its missing values listed", "heart", {"data.missing": []}


def tables() -> Iterator[Config]:
    for file in sorted(DATA.glob("*/task.yaml")):
        task, name = yaml.safe_load(file.read_text()), file.parent.name
        data = {"train": file.with_name(task["file"]), "client": task["site"]}
        data |= {key: task[key] for key in ("label", "duration") if key in task}
        data["test-clients"] = task["heldout_sites"]
        roles = {key: task[key] for key in ("features", "time", "group") if key in task}
        yield name, {"data": data | roles}, {}
        yield f"{name}, all columns", {"data": data | {"ignore": task["leak_columns"]}}, {}
        sites = sorted(pd.read_parquet(data["train"])[task["site"]].unique().tolist())
        for turn in range(turns := min(len(sites), MOST_TURNS)):
            yield (
                f"{name}, sites in turn",
                {"data": data | roles | {"test-clients": sites[turn::turns]}},
                {},
            )


def inspected(config: Any, overrides: dict[str, Any]) -> Inspection:
    settings = load_settings(config, overrides)
    return inspect_sites(Sites(settings.data, settings.seed), settings, strict=False)


if __name__ == "__main__":
    wanted = [each for each in sys.argv[1:] if each != "-v"]
    counts: dict[str, list[int]] = {}
    for title, config, overrides in [*presets(), *tables()]:
        if wanted and not title.startswith(tuple(wanted)):
            continue
        found = inspected(config, overrides)
        counts.setdefault(title, []).append(len(found.questions))
        if "-v" in sys.argv:
            notices = found.notices * (len(counts[title]) == 1 and "turn" not in title)
            questions = [f"? {each.site}: {each.problem}" for each in found.questions]
            print(title, *questions, *notices, sep="\n  ", file=sys.stderr, flush=True)
    print("| Data | Configs | Questions |\n|---|---|---|")
    for title, each in counts.items():
        print(f"| {title} | {len(each)} | {sum(each)} |")
