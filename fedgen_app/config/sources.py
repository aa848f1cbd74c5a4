"""Gathering settings. Later layers win: the default preset, then a config, then overrides."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fedgen_app.config.keys import section_keys, value_keys
from fedgen_app.config.problems import validate
from fedgen_app.config.settings import Settings, replacing_work
from fedgen_app.config.yaml_text import parse_yaml
from fedgen_app.errors import FedGenError, nearest
from fedgen_app.plugins import anchor

PRESETS = {path.stem: path for path in (Path(__file__).parents[1] / "presets").glob("*.yaml")}
DEFAULT_PRESET = "watch"

Layer = dict[str, Any]


def load_settings(
    config: str = DEFAULT_PRESET, overrides: Mapping[str, Any] | None = None
) -> Settings:
    """Settings from a preset's name or a YAML file's path, changed by dotted `overrides`."""
    file = _find(config)
    layers = [_read(file), _tidy(_nest(overrides or {}), Path.cwd())]
    data = layers[0].get("data")
    if not (isinstance(data, dict) and "dataset" in data):
        layers.insert(0, _read(PRESETS[DEFAULT_PRESET]))
    merged: Layer = {}
    for layer in layers:
        merged = _merge(merged, layer)
    return validate(Settings, merged)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` texts as overrides."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise FedGenError(f"--set takes KEY=VALUE, such as rounds=20, not '{assignment}'.")
        overrides[key] = parse_value(key, text)
    return overrides


def parse_value(key: str, text: str) -> Any:
    """The value that `text` spells in YAML, unless the setting is itself text."""
    field = value_keys().get(key)
    return text if field and field.annotation is str else parse_yaml(text, f"The value of {key}")


def _find(config: str) -> Path:
    if config in PRESETS:
        return PRESETS[config]
    file = Path(config).expanduser().absolute()
    if file.is_file():
        return file
    if file.is_dir():
        raise FedGenError(f"{file} is a folder. Name a YAML file in it.")
    match = nearest(file.name, [*PRESETS, *(each.name for each in file.parent.glob("*.y*ml"))])
    raise FedGenError(
        f"'{config}' is not a preset ({', '.join(sorted(PRESETS))}) and there is no file {file}."
        + (f" Did you mean '{match}'?" if match else "")
    )


def _read(file: Path) -> Layer:
    try:
        layer = parse_yaml(file.read_bytes(), str(file))
    except OSError as error:
        raise FedGenError(f"Cannot read {file}: {error.strerror}.") from None
    if layer is not None and not isinstance(layer, dict):
        raise FedGenError(f"{file} must hold settings, one per line, such as 'rounds: 10'.")
    return _tidy(_nest(layer or {}), file.parent)


def _nest(dotted: Mapping[Any, Any], prefix: str = "") -> Layer:
    """Turn dotted keys into sections, at any depth."""
    layer: Layer = {}
    for key, value in dotted.items():
        path = f"{prefix}{key}"
        if path == "model" and isinstance(value, str):
            value = {"name": value}
        elif path in section_keys() and isinstance(value, dict | None):
            value = _nest(value or {}, f"{path}.")
        *sections, name = str(key).split(".")
        entry = {name: value}
        for section in reversed(sections):
            entry = {section: entry}
        layer = _merge(layer, entry)
    return layer


def _tidy(layer: Layer, folder: Path) -> Layer:
    """Settle what only this layer knows: where its paths start, and how it measures work."""
    if isinstance(layer.get("strategy"), str):
        layer["strategy"] = anchor(layer["strategy"], folder)
    model, training = layer.get("model"), layer.get("training")
    if isinstance(model, dict) and isinstance(model.get("name"), str):
        layer["model"] = model | {"name": anchor(model["name"], folder)}
    if isinstance(training, dict):
        layer["training"] = replacing_work(training)
    return layer


def _merge(lower: Layer, upper: Layer) -> Layer:
    merged = dict(lower)
    for key, value in upper.items():
        below = merged.get(key)
        both_sections = isinstance(below, dict) and isinstance(value, dict)
        merged[key] = _merge(merged[key], value) if both_sections else value
    return merged
