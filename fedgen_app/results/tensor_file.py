"""Safetensors files that describe themselves: groups of arrays, and versioned JSON."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fedgen_app.errors import FedGenError
from fedgen_app.models.state import Arrays
from fedgen_app.results.folder import FORMAT_VERSION, write_whole


def write_tensors(file: Path, groups: dict[str, Arrays], about: dict[str, Any]) -> None:
    """A model's arrays keep their own names, for other tools. Others get their group's in front."""
    tensors, layout = {}, defaultdict(list)
    for group, arrays in groups.items():
        for name, values in arrays.items():
            tensors[_key(group, name)] = np.asarray(values, order="C")
            layout[group].append(name)
    header = {"format_version": FORMAT_VERSION, "groups": layout, **about}
    write_whole(file, save(tensors, metadata={"fedgen": json.dumps(header)}))


def read_tensors(file: Path) -> tuple[dict[str, Arrays], dict[str, Any]]:
    try:
        with safe_open(file, framework="numpy") as stored:
            about = json.loads(stored.metadata()["fedgen"])
            if about["format_version"] != FORMAT_VERSION:
                raise FedGenError(
                    f"{file} has format {about['format_version']}, and this release reads "
                    f"{FORMAT_VERSION}. Upgrade fedgen."
                )
            groups = {
                group: {name: stored.get_tensor(_key(group, name)) for name in names}
                for group, names in about.pop("groups").items()
            }
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise FedGenError(
            f"{file} is missing, damaged or not fedgen's ({error}). Restore it, or run again."
        ) from None
    return defaultdict(dict, groups), about


def _key(group: str, name: str) -> str:
    return name if group in ("learned", "buffers") else f"{group}/{name}"
