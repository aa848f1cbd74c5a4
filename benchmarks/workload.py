"""W100 and its kin: made-up clients of 128 features, as the product and its peers read them."""

import contextlib
import io
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from plain import BATCH_SIZE, LEARNING_RATE
from pyarrow import parquet

import fedgen_app
from fedgen_app.builders.network import initial_state
from fedgen_app.config.sources import load_settings
from fedgen_app.datasets.inspection import inspect_sites
from fedgen_app.datasets.sites import Sites

FEATURES, TEST_ROWS = 128, 20_000
W100 = [640] * 100  # each client's training rows. It has validation and test rows besides.
TRAINING_SHARE = 0.7


def write_workload(folder: Path, sizes: Sequence[int] = W100) -> Path:
    """The config's path. The label is a noisy curve in the features, which takes some learning."""
    generator = np.random.default_rng(0)
    slope, bend = generator.normal(size=(2, FEATURES)) / np.sqrt(FEATURES)

    def table(count: int) -> dict[str, Any]:
        inputs = generator.standard_normal((FEATURES, count), dtype=np.float32)
        score = slope @ inputs + np.abs(bend @ inputs) - 0.8 + 0.2 * generator.normal(size=count)
        return {f"x{place:03d}": each for place, each in enumerate(inputs)} | {"label": score > 0}

    totals = [round(size / TRAINING_SHARE) for size in sizes]
    clients = np.repeat([f"client-{number:05d}" for number in range(len(sizes))], totals)
    parquet.write_table(pa.table(table(len(clients)) | {"client": clients}), folder / "all.parquet")
    parquet.write_table(pa.table(table(TEST_ROWS)), folder / "unseen.parquet")
    config = folder / "config.yaml"
    config.write_text(
        "data: {train: all.parquet, test: unseen.parquet, label: label, client: client}\n"
        f"training: {{epochs: 1, batch-size: {BATCH_SIZE}, learning-rate: {LEARNING_RATE}}}\n"
        "strategy: fedavg\ndevice: cpu\nmodel: mlp\nrounds: 10\ndeliver: last\n"
        "calibrate: false\nevaluation: {folds: 0, local-models: false, importance: false}\n"
    )
    return config


def write_for_peers(config: Path) -> None:
    """What the product works from, encoded: `N/train.npz`, `test.npz` and `start.npz`."""
    settings = load_settings(str(config))
    sites = Sites(settings.data, settings.seed)
    schema = inspect_sites(sites, settings).schema
    start = initial_state(settings.model, schema, settings.seed)
    np.savez(config.parent / "start.npz", **start.weights)
    files = {(name, "train"): f"{place}/train.npz" for place, name in enumerate(sites.training)}
    for (name, split), file in (files | {("unseen", "test"): "test.npz"}).items():
        table, path = sites.table(name, split, schema.plan), config.parent / file
        path.parent.mkdir(exist_ok=True)
        inputs, labels = schema.prepare(table.columns)[:], schema.task.encode_targets(table.labels)
        np.savez(path, inputs=inputs, labels=labels)


def summary_of(config: Path | str, overrides: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        return fedgen_app.run(config, overrides, out=out).summary
