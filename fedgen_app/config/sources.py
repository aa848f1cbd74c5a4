"""Gather the settings. Later layers win: the default preset, then a config, then overrides."""

import os
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from fedgen_app.common import limits, plugins
from fedgen_app.common.errors import FedGenError, closest
from fedgen_app.common.formatting import warn
from fedgen_app.config.compatibility import privacy_conflict
from fedgen_app.config.data import HUB, PUBLIC, DataSettings
from fedgen_app.config.keys import is_name, section_keys, split_key, value_keys
from fedgen_app.config.names import ADAPTING_STRATEGIES
from fedgen_app.config.settings import Settings, override_epochs_and_steps
from fedgen_app.config.validation import validate
from fedgen_app.config.yaml_text import parse_yaml

PRESETS = {path.stem: path for path in (Path(__file__).parents[1] / "presets").glob("*.yaml")}
DEFAULT_PRESET = "watch"
FIXED_BY_TRAINING = ["task", "types", "features", "ignore", "classes", "positive", "match-case"]
FIXED_BY_TRAINING += ["text", "image", "summaries", "scaling", "derive"]

Layer = dict[str, Any]


def load_settings(
    config: str | Mapping[str, Any] = DEFAULT_PRESET, overrides: Mapping[str, Any] | None = None
) -> Settings:
    """Load settings from a preset's name, a YAML file's path or a mapping; apply `overrides`."""
    base = _read(_find(config)) if isinstance(config, str) else _to_layer(config, Path.cwd())
    layers = [base, _to_layer(overrides or {}, Path.cwd())]
    overrides_files = _has_data_key(layers[1], "train")
    if not (_has_data_key(base, "dataset") or _has_data_key(base, "train") or overrides_files):
        layers.insert(0, _read(PRESETS[DEFAULT_PRESET]))
    elif config == DEFAULT_PRESET and overrides_files:
        del layers[0]  # the user's files take the preset's place
    given = validate(Settings, reduce(_merge, layers))
    if conflict := privacy_conflict(given):
        raise FedGenError(conflict)
    settings = given.with_min_count(least := given.privacy.policy.min_cell)
    if settings is not given and _has_data_key(reduce(_merge, layers), "min-count"):
        warn(f"data.min-count is raised to {least}, since privacy.policy.min-cell is {least}.")
    return settings


def change_data(
    data: DataSettings, overrides: Mapping[str, Any], forecasts_quantity: bool = False
) -> DataSettings:
    """Override a saved model's `data` section, for a file in another format or windowing."""
    layer = _nest(overrides)
    if others := layer.keys() - {"data"}:
        raise FedGenError(f"A saved model takes only data settings, not '{min(others)}'.")
    changed = validate(DataSettings, _merge({"data": data.model_dump()}, layer)["data"], "data")
    if changed.window.horizons != data.window.horizons and forecasts_quantity:
        raise FedGenError("data.window.horizon is fixed by training. Train again to change it.")
    for key in FIXED_BY_TRAINING:
        if getattr(changed, name := key.replace("-", "_")) != getattr(data, name):
            raise FedGenError(f"data.{key} is fixed by training. Train again to change it.")
    return changed


def parse_assignments(assignments: Iterable[str] | None) -> dict[str, Any]:
    """Parse `KEY=VALUE` texts into overrides."""
    overrides = {}
    for assignment in assignments or []:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise FedGenError(f"--set takes KEY=VALUE, such as rounds=20, not '{assignment}'.")
        overrides[key] = parse_value(key, text)
    return overrides


def parse_value(key: str, text: str) -> Any:
    """Parse `text` as YAML, unless the setting is itself text."""
    field = value_keys().get(key)
    one_name = is_name(key) and text != "null" and not text.startswith(tuple("[{'\""))
    if one_name or (field and field.annotation is str):
        return text
    return parse_yaml(
        text, f"The value of {key}", lambda at: is_name(f"{key}.{at.lstrip('.')}".rstrip("."))
    )


def _has_data_key(layer: Layer, key: str) -> bool:
    return isinstance(layer.get("data"), dict) and key in layer["data"]


def _find(config: str) -> Path:
    if config in PRESETS:
        return PRESETS[config]
    file = Path(config).expanduser().absolute()
    if file.is_file():
        return file
    if file.is_dir():
        raise FedGenError(f"{file} is a folder. Name a YAML file in it.")
    match = closest(file.name, [*PRESETS, *(each.name for each in file.parent.glob("*.y*ml"))])
    raise FedGenError(
        f"'{config}' is not a preset ({', '.join(sorted(PRESETS))}) and there is no file {file}."
        + (f" Did you mean '{match}'?" if match else "")
    )


def _read(file: Path) -> Layer:
    try:
        with file.open("rb") as stream:
            layer = parse_yaml(stream.read(limits.CONFIG_BYTES + 1), str(file), is_name)
    except OSError as error:
        raise FedGenError(f"Cannot read {file}: {error.strerror}.") from None
    if layer is not None and not isinstance(layer, dict):
        raise FedGenError(f"{file} must hold settings, one per line, such as 'rounds: 10'.")
    return _to_layer(layer or {}, file.parent)


def _nest(dotted: Mapping[Any, Any], prefix: str = "") -> Layer:
    """Turn dotted keys into sections, at any depth."""
    layer: Layer = {}
    for key, value in dotted.items():
        path = f"{prefix}{key}"
        if path == "model" and isinstance(value, str):
            value = {"name": value}
        elif path in section_keys() and isinstance(value, dict | None):
            value = _nest(value or {}, f"{path}.")
        *sections, name = split_key(str(key), prefix)
        entry = {name: value}
        for section in reversed(sections):
            entry = {section: entry}
        layer = _merge(layer, entry)
    return layer


def _to_layer(values: Mapping[str, Any], folder: Path) -> Layer:
    """Nest the values, resolve their paths from `folder`, and let epochs or steps override both."""
    layer = _nest(values)
    if isinstance(layer.get("strategy"), str):
        layer["strategy"] = plugins.resolve(layer["strategy"], folder)
    for section in map(layer.get, ADAPTING_STRATEGIES):
        if isinstance(section, dict) and isinstance(section.get("base"), str):
            section["base"] = plugins.resolve(section["base"], folder)
    if "from" in layer:
        layer["from"] = _resolve_path(layer["from"], folder)
    model, training = layer.get("model"), layer.get("training")
    if isinstance(model, dict) and isinstance(model.get("name"), str):
        layer["model"] = model | {"name": plugins.resolve(model["name"], folder)}
    if isinstance(training, dict):
        layer["training"] = override_epochs_and_steps(training)
    if isinstance(data := layer.get("data"), dict):
        for key in data.keys() & {"train", "test"}:
            paths = data[key] if isinstance(data[key], list) else [data[key]]
            data[key] = [_resolve_path(path, folder) for path in paths if path is not None]
        for section in (data.get("text"), data.get("image")):
            name = section.get("model") if isinstance(section, dict) else None
            if section and isinstance(name, str) and name and (folder / name).is_dir():
                section["model"] = _resolve_path(name, folder)
    return layer


def _resolve_path(path: Any, folder: Path) -> Any:
    if not isinstance(path, str | Path) or not path or str(path).startswith((HUB, PUBLIC)):
        return path
    return str(folder / os.path.expanduser(str(path).replace("\\", "/")))  # noqa: PTH111


def _merge(lower: Layer, upper: Layer) -> Layer:
    merged = dict(lower)
    for key, value in upper.items():
        both_sections = isinstance(merged.get(key), dict) and isinstance(value, dict)
        merged[key] = _merge(merged[key], value) if both_sections else value
    return merged
