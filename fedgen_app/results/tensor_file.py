"""Read and write safetensors files that hold groups of arrays and a versioned JSON header."""

import hashlib
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.migrations import TENSORS_FORMAT, check_format, has_checksum
from fedgen_app.models.state import ModelState
from fedgen_app.results.folder import write_atomic

CHECKSUM = "sha256"


def write_tensors(file: Path, state: ModelState, header: dict[str, Any], **others: Arrays) -> None:
    write_atomic(file, encode_tensors(state, header, **others))


def encode_tensors(state: ModelState, header: dict[str, Any], **others: Arrays) -> bytes:
    """Serialise the arrays. The model's keep their names for other tools; the rest are prefixed."""
    groups = {"learned": state.learned, "buffers": state.buffers, **others}
    tensors, layout = {}, defaultdict(list)
    for group, arrays in groups.items():
        for name, values in arrays.items():
            tensors[_key(group, name)] = np.asarray(values, order="C")
            layout[group].append(name)
    text = to_json({"format_version": TENSORS_FORMAT, "groups": layout, **header}).decode()
    return save(tensors, metadata={"fedgen": text, CHECKSUM: checksum(tensors, text)})


def read_tensors(file: Path) -> tuple[ModelState, dict[str, Any], dict[str, Arrays]]:
    """Return what `write_tensors` was given. A group that is absent reads as empty."""
    try:
        with safe_open(file, framework="numpy") as stored:
            metadata = stored.metadata()
            header = json.loads(metadata["fedgen"])
            check_format(header, TENSORS_FORMAT, file)
            tensors = {key: stored.get_tensor(key) for key in stored.keys()}  # noqa: SIM118
        is_checked = CHECKSUM in metadata or has_checksum(header)
        if is_checked and metadata.get(CHECKSUM) != checksum(tensors, metadata["fedgen"]):
            raise ValueError("its contents do not match its checksum")
        groups = {
            group: {name: tensors[_key(group, name)] for name in names}
            for group, names in header.pop("groups").items()
        }
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise FedGenError(
            f"{file} is missing, damaged or not fedgen's ({error}). Restore it, or run again."
        ) from None
    state = ModelState.from_learned(groups.pop("learned", {}), groups.pop("buffers", {}))
    return state, header, defaultdict(dict, groups)


def checksum(tensors: Arrays, header: str = "") -> str:
    """Hash the arrays and the header, whose scales and class names matter as much as weights."""
    digest = hashlib.sha256(header.encode())
    for key, values in sorted(tensors.items()):
        digest.update(json.dumps([key, values.dtype.str, values.shape]).encode())
        digest.update(values.tobytes())
    return digest.hexdigest()


def _key(group: str, name: str) -> str:
    return name if group in ("learned", "buffers") else f"{group}/{name}"
