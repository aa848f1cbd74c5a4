"""Build the image tasks of the personal benchmark from the first rows of each training set.

The settings were tuned on the rest of CIFAR, so no preset may test on it.
"""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from PIL import Image
from rich.console import Console
from rich.progress import track

from fedgen_app.common.errors import FedGenError, requires_extra, wrap_errors
from fedgen_app.config.data import PartitionSettings
from fedgen_app.datasets.experiments.partitions import assign_units

TRAIN, ROWS = "train.parquet", 30_000
BACKBONE, IMAGE_SIZE, BATCH_SIZE = "microsoft/resnet-18", 64, 128
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BY_RACE = PartitionSettings(clients=20, method="dirichlet", alpha=0.3)


def cut_cifar10(source: Path, folder: Path) -> None:
    pq.write_table(read_columns(source, "img", "label")[:ROWS], folder / TRAIN)


def embed_cifar100(source: Path, folder: Path) -> None:
    images = read_columns(source, "img", "fine_label")[:ROWS]
    pq.write_table(with_embeddings(images), folder / TRAIN)


def embed_fairface(source: Path, folder: Path) -> None:
    faces = with_embeddings(read_columns(source, "image", "gender", "race")[:ROWS])
    pq.write_table(with_sites(faces, seed=0), folder / TRAIN)


def read_columns(source: Path, *columns: str) -> pa.Table:
    """Read columns, keeping classes as numbers: names would sort and partition differently."""
    with wrap_errors(f"{source} must hold the columns {', '.join(columns)}. Restore it"):
        return pq.read_table(source).select(columns).replace_schema_metadata()


def with_sites(faces: pa.Table, seed: int) -> pa.Table:
    """Add a site column that is skewed by race, as `data.partition` can skew only the label."""
    sites = assign_units(faces["race"].to_numpy(), BY_RACE, seed)
    return faces.append_column("site", pa.array(f"site-{each:02}" for each in sites))


def with_embeddings(table: pa.Table) -> pa.Table:
    """Replace the first column, which holds images, with the frozen backbone's embeddings.

    `data.image.model` would enlarge them to 224 by 224, which is twelve times the pixels.
    """
    backbone, title = _load_backbone(), f"Embedding {len(table):,} images, to keep for later runs"
    starts = track(range(0, len(table), BATCH_SIZE), title, console=Console(stderr=True))
    vectors = np.concatenate([backbone(_preprocess(table[0].slice(i, BATCH_SIZE))) for i in starts])
    columns = {f"x{index}": numbers for index, numbers in enumerate(vectors.T)}
    return pa.table(columns | {name: table[name] for name in table.column_names[1:]})


def _preprocess(cells: pa.ChunkedArray) -> np.ndarray:
    with wrap_errors("An image of the public data cannot be opened. Restore its file"):
        contents = pc.struct_field(cells, "bytes").to_pylist()
        images = [Image.open(io.BytesIO(each)).convert("RGB") for each in contents]
    resized = [each.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC) for each in images]
    pixels = np.stack([np.asarray(each) for each in resized])
    return ((pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD).astype(np.float32)


def _load_backbone() -> Callable[[np.ndarray], Any]:
    import torch

    with requires_extra("pretrained", "Embedding the images"):
        from transformers import AutoModel
        from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        # Its other weights are a pickle.
        network = AutoModel.from_pretrained(BACKBONE, use_safetensors=True).eval()
    except Exception as error:  # the hub's libraries raise many kinds
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise FedGenError(
            f"Cannot load {BACKBONE}, which embeds the images: {reason}. Connect to the internet, "
            "which is needed only once."
        ) from error

    def embed(pixels: np.ndarray) -> Any:
        with torch.no_grad():
            output = network(torch.from_numpy(pixels).permute(0, 3, 1, 2))
        return output.pooler_output.flatten(1).numpy()

    return embed
