"""The Python interface consists of `fedgen_app.run` and `fedgen_app.load`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedgen_app.config.sources import DEFAULT_PRESET, load_settings
from fedgen_app.engines.launch import launch
from fedgen_app.inference.model import Model
from fedgen_app.server.request import RunRequest

__all__ = ["Model", "load", "run"]


def run(
    config: str | Path | Mapping[str, Any] = DEFAULT_PRESET,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    engine: str = "local",
    nodes: int | None = None,
    gpu_share: float = 0,
    start_from: str | Path | Model | None = None,
) -> Model:
    """Train as `fedgen run` does. `config` may be a mapping; `overrides` has dotted keys."""
    if start_from:
        folder = start_from.folder if isinstance(start_from, Model) else start_from
        overrides = {**(overrides or {}), "from": folder}
    settings = load_settings(config if isinstance(config, Mapping) else str(config), overrides)
    request = RunRequest.fresh(settings, Path(out) if out else None)
    launch(request, engine, nodes, gpu_share)
    return load(request.folder.path)


def load(path: str | Path) -> Model:
    """Load the model in a run's folder, or a copy of its `model.safetensors`."""
    return Model(Path(path).expanduser())
