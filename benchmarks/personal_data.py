"""The data sets of the personalisation benchmark, as configs. `FEDGEN_DATA` names their folder.

Each CIFAR set is cut in two: 30,000 images to measure on, and the other 20,000 to tune on. So no
image that chose a setting is ever a test row. docs/personal-results.md credits the data.
"""

import io
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from filelock import FileLock
from PIL import Image

from fedgen_app.config.data import PartitionSettings
from fedgen_app.datasets.partitions import deal

Config = dict[str, Any]

SKEWED = {"clients": 20, "method": "dirichlet", "alpha": 0.3}
MEASURED, TUNED = slice(30_000), slice(30_000, None)
BACKBONE, BACKBONE_PIXELS = "microsoft/resnet-18", 64
IMAGENET_MEAN, IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
RACES = "East Asian,Indian,Black,White,Middle Eastern,Latino,Southeast Asian".split(",")  # noqa: SIM905


def _source(name: str) -> Path:
    return Path(os.environ["FEDGEN_DATA"]) / f"{name}.parquet"


def embedded(name: str, column: str, work: Path, *kept: str) -> pd.DataFrame:
    """The `kept` columns, and the frozen backbone's 512 numbers for each image."""
    frame, file = pd.read_parquet(_source(name)), work / f"{name.replace('/', '-')}.npy"
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            np.save(file, _embed([each["bytes"] for each in frame[column]]))
    return pd.DataFrame(np.load(file)).add_prefix("x").join(frame[list(kept)])


def _embed(images: list[bytes]) -> np.ndarray:
    from transformers import AutoModel

    backbone, size, vectors = AutoModel.from_pretrained(BACKBONE).eval(), (BACKBONE_PIXELS,) * 2, []
    for start in range(0, len(images), 128):
        batch = [Image.open(io.BytesIO(each)) for each in images[start : start + 128]]
        pixels = np.stack([each.convert("RGB").resize(size, Image.BICUBIC) for each in batch])
        scaled = torch.tensor((pixels / 255 - IMAGENET_MEAN) / IMAGENET_SPREAD).float()
        with torch.no_grad():
            vectors.append(backbone(scaled.permute(0, 3, 1, 2)).pooler_output.flatten(1).numpy())
    return np.concatenate(vectors)


def _written(frame: pd.DataFrame, file: Path) -> str:
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            frame.to_parquet(file, index=False)
    return str(file)


def cifar10(work: Path, seed: int, rows: slice = MEASURED) -> Config:
    frame = pd.read_parquet(_source("cifar10/train"))[rows]
    file = _written(frame, work / f"cifar10-{len(frame)}.parquet")
    size = 32 if rows == MEASURED else 16  # which makes tuning four times as quick
    return {"data": {"train": file, "partition": SKEWED, "image.size": size}, "rounds": 30}


def cifar100(work: Path, seed: int, rows: slice = MEASURED) -> Config:
    frame = embedded("cifar100/train", "img", work, "fine_label")[rows]
    file = _written(frame, work / f"cifar100-{len(frame)}.parquet")
    data = {"train": file, "label": "fine_label", "partition": SKEWED}
    return {"data": data, "model.hidden": [128], "rounds": 30}


def fairface(work: Path, seed: int) -> Config:
    """Race only deals the rows out. The model predicts gender, and is not told the race."""
    frame = embedded("fairface/train", "image", work, "gender", "race")
    owners = deal(frame.pop("race").to_numpy(), PartitionSettings.model_validate(SKEWED), seed)
    frame = frame.assign(site=[f"site-{each:02}" for each in owners])
    file = _written(frame, work / f"fairface-{seed}.parquet")
    data = {"train": file, "label": "gender", "client": "site"}
    return {"data": data, "model.hidden": [128], "rounds": 30}


def har(work: Path, seed: int, clean: bool = False) -> Config:
    """Two shortcuts, each right on 80% or 90% of a training subject's rows and 10% elsewhere."""
    files = {split: str(_source(f"uci_har/{split}")) for split in ("train", "test")}
    shortcuts = [{"name": "first"}, {"name": "second", "train": [0.9, 0.9, 0.8, 0.8]}]
    return {
        "data": files | {"client": "subject", "inject": [] if clean else shortcuts},
        "rounds": 10,
    }


CONFIGS: dict[str, Callable[[Path, int], Config]] = {
    "cifar10": cifar10,
    "cifar100": cifar100,
    "fairface": fairface,
    "har": har,
    "har-clean": partial(har, clean=True),
    "cifar10-tuning": partial(cifar10, rows=TUNED),
    "cifar100-tuning": partial(cifar100, rows=TUNED),
}
