"""The data sets of the personalisation benchmark, as configs. The image tasks are presets.

Each CIFAR set is cut in two: the presets' 30,000 images to measure on, and the other 20,000 to tune
on. Each table is cut by site, and those that its task.yaml holds out are the ones to tune on. So no
row that chose a setting is ever a test row. docs/paper.md credits the data.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from filelock import FileLock
from runs import PLAIN

from fedgen_app.config.sources import PRESETS
from fedgen_app.datasets.public import images
from fedgen_app.datasets.public.location import local_pattern

Config = dict[str, Any]

TABLES = (
    *("gusto", "stroke_ist", "icu2012_table", "occupancy"),
    *("bike_sharing", "parkinsons_telemonitoring", "tcga_brca"),
)
UNSEEN_FACES = 5_000
RACES = "East Asian,Indian,Black,White,Middle Eastern,Latino,Southeast Asian".split(",")  # noqa: SIM905


def _preset(name: str) -> Config:
    return yaml.safe_load(PRESETS[name].read_text())


def _read(name: str, *columns: str) -> pa.Table:
    return images.read_columns(Path(local_pattern(f"public://{name}.parquet")), *columns)


def _written(make: Callable[[], pa.Table], file: Path) -> str:
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            pq.write_table(make(), file)
    return str(file)


def cifar10_tuning(work: Path, seed: int) -> Config:
    """At 16 pixels, which makes tuning four times as quick."""
    rest = _read("cifar10/train", "img", "label")[images.ROWS :]
    file = _written(lambda: rest, work / "cifar10-tuning.parquet")
    return _preset("cifar10") | {"data.train": file, "data.image.size": 16}


def cifar100_tuning(work: Path, seed: int) -> Config:
    rest = _read("cifar100/train", "img", "fine_label")[images.ROWS :]
    file = _written(partial(images.with_embeddings, rest), work / "cifar100-tuning.parquet")
    return _preset("cifar100") | {"data.train": file}


def fairface(work: Path, seed: int) -> Config:
    """The preset's clients are those of seed 0. Here each seed deals its own."""
    config = _preset("fairface")

    def dealt() -> pa.Table:
        faces = pq.read_table(local_pattern(config["data"]["train"]))
        return images.with_sites(faces.drop_columns("site"), seed)

    return config | {"data.train": _written(dealt, work / f"fairface-sites-{seed}.parquet")}


def unseen_faces(work: Path) -> pd.DataFrame:
    faces = _read("fairface/validation", "image", "gender", "race")[:UNSEEN_FACES]
    return pd.read_parquet(
        _written(partial(images.with_embeddings, faces), work / "unseen-faces.parquet")
    )


def har(work: Path, seed: int, clean: bool = False) -> Config:
    """Two shortcuts, each right on 80% or 90% of a training subject's rows and 10% elsewhere.

    It is not the `har` preset, which leaves the clients no test rows of their own.
    """
    files = {split: f"public://uci_har/{split}.parquet" for split in ("train", "test")}
    shortcuts = [{"name": "first"}, {"name": "second", "train": [0.9, 0.9, 0.8, 0.8]}]
    plain = {"scaling": "standard", "split": "random"}  # as in the presets
    return PLAIN | {
        "data": files | plain | {"client": "subject", "inject": [] if clean else shortcuts},
    }


def natural(work: Path, seed: int, name: str, tuning: bool) -> Config:
    """The default model on a table's own sites. The seed draws any random split of their rows."""
    folder = Path(os.environ["FEDGEN_DATA"], name)
    task = yaml.safe_load((folder / "task.yaml").read_text())

    def part() -> pa.Table:
        rows = pd.read_parquet(folder / task["file"])
        is_held_out = rows[task["site"]].astype(str).isin(map(str, task["heldout_sites"]))
        return pa.Table.from_pandas(rows[is_held_out == tuning], preserve_index=False)

    named = ("label", "duration", "features", "group", "time")
    data = {key: task[key] for key in named if key in task}
    data |= {"client": task["site"], "allow-shift": [*task["features"], task["label"]]}
    data["train"] = _written(part, work / f"{name}{'-tuning' * tuning}.parquet")
    return {"data": data, "evaluation": {"folds": 0, "reduced-models": False}}


CONFIGS: dict[str, Callable[[Path, int], Config]] = {
    "cifar10": lambda work, seed: _preset("cifar10"),
    "cifar100": lambda work, seed: _preset("cifar100"),
    "fairface": fairface,
    "har": har,
    "har-clean": partial(har, clean=True),
    "cifar10-tuning": cifar10_tuning,
    "cifar100-tuning": cifar100_tuning,
    **{name: partial(natural, name=name, tuning=False) for name in TABLES},
    **{f"{name}-tuning": partial(natural, name=name, tuning=True) for name in TABLES},
}
