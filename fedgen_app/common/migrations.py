"""Upgrade stored JSON to the current format. No other module knows about older formats.

Format 2 gained keys without a new number, so most steps check for keys. The steps import nothing
from the rest of the package, because they describe files as they were.
"""

import json
from pathlib import Path
from typing import Any

from fedgen_app.common.errors import FedGenError

Json = dict[str, Any]

CONFIG_FORMAT, TENSORS_FORMAT, JSON_FORMAT = 4, 4, 1

# Up to format 2, files held sentences where they now hold codes.
_LEFT_OUT = {
    "looks like a row identifier": "identifier",
    "is the index that pandas saved": "index",
    "is empty at every training site": "empty",
    "holds nested values": "unreadable",
}
_WARNINGS = "scale mismatch", "is empty or absent", "will not know"


def check_format(stored: Json, latest: int, file: Path) -> None:
    """Refuse a file from a later release."""
    if (version := stored["format_version"]) not in range(1, latest + 1):
        raise FedGenError(
            f"{file} has format {version}, and this release reads up to {latest}. Upgrade fedgen."
        )


def has_checksum(header: Json) -> bool:
    return header["format_version"] >= 3


def migrate_config(config: Json) -> Json:
    """Spell out what an older format did by default, so that its runs resume and repeat."""
    if (version := config.get("format-version")) not in (1, 2, 3):
        return config
    defaults: Json = {"privacy": {"policy": {"min-rows": 1, "min-cell": 1}}}
    defaults["lgfl"] = {"refits": [], "distillation": 0, "standard-errors": 0}
    defaults["lgfl"]["election"] = "least-similar"
    defaults["personal"] = {"metric": "accuracy"}
    if version < 3:
        defaults |= {"rounds": 10, "deliver": "last", "calibrate": False}
        defaults |= {"model": {"name": "auto"}, "evaluation": {"folds": 0, "local-models": False}}
    if version == 1:
        defaults["fedgen"] = {"guard": False}
    config = defaults | config | {"format-version": 4}
    for key, section in defaults.items():
        if isinstance(section, dict) and isinstance(config[key], dict):
            config[key] = section | config[key]
    model = config.get("model")
    if version < 3 and isinstance(model, dict) and str(model["name"]).lower() == "auto":
        model["name"] = "mlp-or-cnn"
    return config


def migrate_model(header: Json) -> Json:
    schema = _schema(header["schema"])
    model = header["model"]
    if model["name"] == "auto":  # which meant one of these when it was stored
        model = model | {"name": "cnn" if _has_axes(schema) else "mlp", "windows": None}
    return header | {"schema": schema, "model": model}


def migrate_checkpoint(header: Json, folder: Path) -> Json:
    header = header | {"schema": _schema(header["schema"])}
    if not header.get("stacking"):  # then only chains of linear layers were stacked
        name = header["settings"]["model"]["name"]
        is_lone = name in ("cnn", "gru") or (name == "auto" and _has_axes(header["schema"]))
        header["stacking"] = "lone" if is_lone else "batched"
    if "warnings" not in header:
        if (file := folder / "notices.json").exists():
            header["notices"] = header.get("notices", []) + json.loads(file.read_bytes())["notices"]
        header["warnings"] = _warnings(header)
    if (best := header.get("best")) and "accuracy" in best:
        best["score"] = best.pop("accuracy")
    if personal := header.pop("personal", None):
        header["strategy"]["attributes"]["personal"] = json.dumps(personal)
    return header


def migrate_summary(summary: Json) -> Json:
    added: tuple[str, ...] = (
        "start",
        "calibration",
        "expected_at_new_site",
        "gain_by_site",
        "coefficients",
    )
    added += ("privacy", "without_leaks", "subgroups", "data", "software")
    tested: tuple[str, ...] = (
        "auc_interval",
        "auc_interval_over",
        "brier",
        "calibration_slope",
        "reliability",
    )
    tested += ("baselines",)
    summary = dict.fromkeys([*added, *(f"test_{key}" for key in tested)]) | summary
    summary = {"deliver": "last", "delivered_round": summary["rounds_completed"]} | summary
    summary = {"calibrated_on": summary["calibration"] and "validation-rows"} | summary
    if privacy := summary["privacy"]:
        privacy |= {"real_nodes": None, "kept_back": {}} | privacy
    if personal := summary.get("personal"):
        personal |= {"site_metric": None, "selected_by": None} | personal
        for client in personal["clients"].values():
            client |= dict.fromkeys(("site_metric", "refit", "standard_error", "reason")) | client
    return summary if "task" in summary else _summary_with_task(summary)


def _summary_with_task(summary: Json) -> Json:
    for client in summary.get("clients", {}).values():
        if client.get("test_auc") is None:  # one class only, or neither metric was stored
            client["test_balanced_accuracy"] = None
    added = {
        "features": [*summary["gates"]],
        "task": "classification",
        "notices": [],
        "warnings": _warnings(summary),
    }
    return (
        added | {"verdicts": {}, "threshold": None, "best": None, "test_by_class": None} | summary
    )


def migrate_round(record: Json) -> Json:
    return {"clipped": []} | record


def migrate_audit(audit: Json) -> Json:
    for entry in audit["features"].values():
        entry |= {"site_errors": {}, "leak": None, "tokens": [], "reference": None} | entry
        entry["evidence"] = [each for each in entry["evidence"] if not each.startswith("By site:")]
    return {"left_out": {}} | audit


def _warnings(stored: Json) -> list[str]:
    return [each for each in stored.get("notices", []) if any(part in each for part in _WARNINGS)]


def _has_axes(schema: Json) -> bool:
    return bool(schema["steps"]) or any(each["kind"] == "pixels" for each in schema["features"])


def _schema(schema: Json) -> Json:
    if "task" in schema:
        return schema
    plan = schema.get("plan", {})
    left_out = {name: _LEFT_OUT.get(why, "rare") for name, why in plan.get("left_out", {}).items()}
    columns = {each["name"]: _reference(each, schema) for each in schema["features"]}
    return schema | {
        "task": "classification",
        "plan": plan | {"left_out": left_out},
        "references": {"columns": columns},
    }


def _reference(feature: Json, schema: Json) -> Json:
    """Derive what new rows can be compared with from a feature's mean and scale."""
    if feature["kind"] != "number" and not (feature["kind"] == "signal" and schema["steps"]):
        return {}
    # The scale may be that of a sentinel, so there are no quantiles and no range.
    centre, spread = feature["mean"][0], feature["scale"][0]
    return {"location": [centre, spread, centre, centre], "constant_sites": 2}
