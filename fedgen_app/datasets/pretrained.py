"""Frozen pretrained models that turn a text or an image into a vector. Results are cached."""

import hashlib
from collections.abc import Callable, Iterable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedgen_app.datasets.cache import cached_file
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.cells.images import image_contents, open_images
from fedgen_app.datasets.table import factorise
from fedgen_app.errors import FedGenError, needing

Vectors = NDArray[np.float32]
IMAGES_AT_ONCE = 32
DAYS_KEPT = 30


def embed_texts(texts: NDArray[Any], model: str) -> Vectors:
    """A missing text gets NaNs."""
    distinct, codes = factorise(texts)
    contents = (text.encode(errors="surrogatepass") for text in distinct)
    vectors = _cached(
        model, contents, lambda: _sentence_model(model).encode(distinct, show_progress_bar=False)
    )
    return np.where((texts == "")[:, None], np.float32("nan"), vectors[codes])


def embed_images(column: Column, model: str) -> Vectors:
    def compute() -> Vectors:
        if column.is_absent:
            [blank] = _pooled(model, [Image.new("RGB", (32, 32))])
            return np.tile(blank * np.nan, (len(column.sheet), 1))
        images = open_images(column)
        batches = iter(lambda: list(islice(images, IMAGES_AT_ONCE)), [])
        return np.concatenate([_pooled(model, batch) for batch in batches])

    return _cached(model, image_contents(column), compute)


def _pooled(model: str, images: list[Any]) -> Vectors:
    import torch

    processor, network = _image_model(model)
    with torch.no_grad():
        output = network(**processor(images=images, return_tensors="pt"))
    # A transformer's pooling layer is often untrained, so its class token is taken instead.
    states = output.last_hidden_state
    pooled: Vectors = (
        (states[:, 0] if states.ndim == 3 else states.mean(dim=(2, 3))).float().numpy()
    )
    return pooled


def _cached(model: str, contents: Iterable[bytes], compute: Callable[[], Vectors]) -> Vectors:
    digest = hashlib.sha256()
    for content in contents:
        digest.update(len(content).to_bytes(8) + content)
    files = sorted(Path(model).rglob("*")) if Path(model).is_dir() else []
    key = repr([model, [each.stat().st_mtime_ns for each in files], digest.hexdigest()])

    def write(file: Path) -> None:
        vectors = np.asarray(compute(), dtype=np.float32)
        with file.open("wb") as stream:
            np.save(stream, vectors)

    vectors: Vectors = np.load(cached_file("embeddings", key, write, DAYS_KEPT))
    return vectors


@cache
def _sentence_model(name: str) -> Any:
    with needing("pretrained", "data.text.model"):
        from sentence_transformers import SentenceTransformer

    return _load("data.text.model", name, SentenceTransformer)


@cache
def _image_model(name: str) -> tuple[Any, Any]:
    with needing("pretrained", "data.image.model"):
        from transformers import AutoModel
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

    network = _load("data.image.model", name, AutoModel.from_pretrained).eval()
    return _load("data.image.model", name, AutoImageProcessor.from_pretrained), network


def _load(setting: str, name: str, load: Callable[..., Any]) -> Any:
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        return load(name, trust_remote_code=False)
    except Exception as error:  # the hub's libraries raise many kinds
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise FedGenError(
            f"{setting}: cannot load '{name}': {reason}. Check the name and the network, or give "
            "a folder that holds the model."
        ) from error
