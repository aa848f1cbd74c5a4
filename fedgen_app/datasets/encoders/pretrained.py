"""Frozen pretrained models turn a text or an image into a vector. Results are cached."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedgen_app.common.arrays import factorize
from fedgen_app.common.errors import FedGenError, requires_extra
from fedgen_app.datasets.cache import cached_file
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.cells.images import image_contents, open_images
from fedgen_app.datasets.encoders import revisions
from fedgen_app.datasets.encoders.image_pooling import pool_images
from fedgen_app.datasets.encoders.long_texts import encode_long_texts

Vectors = NDArray[np.float32]
TEXT, IMAGE = "data.text.model", "data.image.model"
BATCH_SIZE = 32
DAYS_KEPT = 30


@dataclass(frozen=True)
class Encoder:
    """An encoder is a model on the hub or in a folder, at a revision from `current_revision`.

    Without a revision it takes the current one, and gives the vectors that such a saved model was
    trained on: of a long text's start, and of a vision transformer's first token.
    """

    model: str
    revision: str | None = None
    device: str = "auto"


def embed_texts(texts: NDArray[Any], encoder: Encoder) -> Vectors:
    """Return a vector for each text. A missing text gets NaNs."""
    distinct, codes = factorize(texts)
    pinned = _pinned(encoder, TEXT)

    def compute() -> Vectors:
        model = _sentence_model(pinned)
        if encoder.revision is None:
            return model.encode(distinct, show_progress_bar=False)
        return encode_long_texts(model, distinct)

    contents = (text.encode(errors="surrogatepass") for text in distinct)
    vectors = _cached([TEXT, encoder.model, encoder.revision, pinned.revision], contents, compute)
    return np.where((texts == "")[:, None], np.float32("nan"), vectors[codes])


def embed_images(column: Column, encoder: Encoder) -> Vectors:
    """Return a vector for each image. A column that the file lacks gets NaNs."""
    pinned, first_token = _pinned(encoder, IMAGE), encoder.revision is None

    def compute() -> Vectors:
        if column.is_absent:
            [blank] = _embed_batch(pinned, [Image.new("RGB", (32, 32))], first_token)
            return np.tile(blank * np.nan, (len(column.sheet), 1))
        images = open_images(column)
        batches = iter(lambda: list(islice(images, BATCH_SIZE)), [])
        return np.concatenate([_embed_batch(pinned, batch, first_token) for batch in batches])

    scaling = repr((column.parsing and column.parsing.intensities, column.factor))
    key = [IMAGE, encoder.model, encoder.revision, pinned.revision, scaling]
    return _cached(key, image_contents(column), compute)


def _pinned(encoder: Encoder, setting: str) -> Encoder:
    """Return the encoder with the revision to load, and refuse a folder that has changed."""
    if not Path(encoder.model).is_dir():
        return replace(encoder, revision=encoder.revision or _main_commit(encoder.model, setting))
    found = revisions.folder_hash(encoder.model)
    if revisions.folder_changed(encoder.revision, found):
        raise FedGenError(
            f"{setting}: the encoder in {encoder.model} has changed since training: its revision "
            f"is {found}, not {encoder.revision}. Put back the files that the model was trained "
            "with, or train it again."
        )
    return replace(encoder, revision=found)


@cache  # so that the hub is asked once, and not for every file
def _main_commit(model: str, setting: str) -> str:
    return revisions.current_revision(model, None, setting)


def _embed_batch(encoder: Encoder, images: list[Any], always_first_token: bool) -> Vectors:
    import torch

    processor, network = _image_model(encoder)
    try:
        with torch.no_grad():
            inputs = processor(images=images, return_tensors="pt").to(network.device)
            return pool_images(network, inputs, always_first_token).cpu().numpy()
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise FedGenError(
            f"{IMAGE}: '{encoder.model}' cannot embed the images: {reason}. Choose a vision "
            "backbone that fits the device, such as facebook/dinov2-small."
        ) from error


def _cached(
    key: list[str | None], contents: Iterable[bytes], compute: Callable[[], Vectors]
) -> Vectors:
    digest = hashlib.sha256()
    for content in contents:
        digest.update(len(content).to_bytes(8) + content)

    def write(file: Path) -> None:
        vectors = np.asarray(compute(), dtype=np.float32)
        with file.open("wb") as stream:
            np.save(stream, vectors)

    return np.load(cached_file("embeddings", repr([*key, digest.hexdigest()]), write, DAYS_KEPT))


@cache
def _sentence_model(encoder: Encoder) -> Any:
    with requires_extra("pretrained", TEXT):
        from sentence_transformers import SentenceTransformer

    # Half precision is slow on a processor, and its rounding varies with the batch.
    options = {"device": _device(encoder.device), "model_kwargs": {"dtype": "float32"}}
    return _load(TEXT, encoder, SentenceTransformer, **options)


@cache
def _image_model(encoder: Encoder) -> tuple[Any, Any]:
    with requires_extra("pretrained", IMAGE):
        from transformers import AutoModel
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

    device = _device(encoder.device)
    network = _load(IMAGE, encoder, AutoModel.from_pretrained, dtype="float32").to(device).eval()
    return _load(IMAGE, encoder, AutoImageProcessor.from_pretrained), network


def _device(name: str) -> str:
    import torch

    from fedgen_app.common.determinism import make_deterministic

    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    choices = [*filter(present.get, present), "cpu"]
    if name not in ("auto", *choices):
        raise FedGenError(
            f"device is '{name}', but PyTorch {torch.__version__} finds no such device here. "
            "Set device to 'auto' or 'cpu'."
        )
    make_deterministic(torch.device(chosen := choices[0] if name == "auto" else name))
    return chosen


def _load(setting: str, encoder: Encoder, load: Callable[..., Any], **options: Any) -> Any:
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    commit = None if Path(encoder.model).is_dir() else encoder.revision
    try:
        return load(encoder.model, revision=commit, trust_remote_code=False, **options)
    except Exception as error:  # the hub's libraries raise many kinds
        raise revisions.load_error(setting, encoder.model, commit, error) from error
