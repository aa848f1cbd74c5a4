"""Safetensors files that describe themselves: groups of arrays, and versioned JSON."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fedgen_app.errors import FedGenError
from fedgen_app.models.state import Arrays, ModelState
from fedgen_app.results.folder import write_whole

# Format 2 added kinds of feature and optional keys, so a file of format 1 reads as it is.
FORMAT_VERSION = 2


def write_tensors(file: Path, state: ModelState, about: dict[str, Any], **others: Arrays) -> None:
    write_whole(file, encode_tensors(state, about, **others))


def encode_tensors(state: ModelState, about: dict[str, Any], **others: Arrays) -> bytes:
    """A model's arrays keep their own names, for other tools. Others get their group's in front."""
    groups = {"learned": state.learned, "buffers": state.buffers, **others}
    tensors, layout = {}, defaultdict(list)
    for group, arrays in groups.items():
        for name, values in arrays.items():
            tensors[_key(group, name)] = np.asarray(values, order="C")
            layout[group].append(name)
    header = {"format_version": FORMAT_VERSION, "groups": layout, **about}
    return save(tensors, metadata={"fedgen": json.dumps(header)})


def read_tensors(file: Path) -> tuple[ModelState, dict[str, Any], dict[str, Arrays]]:
    """What `write_tensors` was given. A group that is absent reads as empty."""
    try:
        with safe_open(file, framework="numpy") as stored:
            about = json.loads(stored.metadata()["fedgen"])
            if about["format_version"] not in range(1, FORMAT_VERSION + 1):
                raise FedGenError(
                    f"{file} has format {about['format_version']}, and this release reads "
                    f"up to {FORMAT_VERSION}. Upgrade fedgen."
                )
            groups = {
                group: {name: stored.get_tensor(_key(group, name)) for name in names}
                for group, names in about.pop("groups").items()
            }
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise FedGenError(
            f"{file} is missing, damaged or not fedgen's ({error}). Restore it, or run again."
        ) from None
    state = ModelState.from_learned(groups.pop("learned", {}), groups.pop("buffers", {}))
    return state, about, defaultdict(dict, groups)


def _key(group: str, name: str) -> str:
    return name if group in ("learned", "buffers") else f"{group}/{name}"
