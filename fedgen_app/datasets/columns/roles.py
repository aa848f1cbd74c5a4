"""The settings say which columns arrange the rows, hold the answer, or are features."""

from collections.abc import Mapping
from itertools import chain

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.normalize import column_key
from fedgen_app.config.data import DataSettings, TaskName
from fedgen_app.datasets.rows.labels import LabelRule


def role_columns(data: DataSettings) -> dict[str, list[str]]:
    """Return the columns that arrange the rows, by the setting that names them."""
    return {
        "client": [data.client] if data.client else [],
        "group": data.group,
        "recording": data.recording,
        "case": data.case,
        "time": data.time,
    }


def outcome_columns(data: DataSettings) -> list[str]:
    """Return the columns besides the label that only labelled rows need."""
    return [name for name in (data.duration, data.weight) if name]


def feature_keys(
    data: DataSettings, names: Mapping[str, str], task: TaskName = "regression"
) -> list[str]:
    """Return the keys of the columns in `names` that the settings allow as features."""
    label, listed = LabelRule.parse(data.label, names), set(map(column_key, data.features))
    label_key = column_key(label.column)
    arranging = chain(*role_columns(data).values(), outcome_columns(data))
    excluded = set(map(column_key, arranging)) - listed
    excluded |= set(map(column_key, [*data.ignore, *(data.time[:1] if data.case else [])]))
    answers = {column_key(data.duration): "duration"} if data.duration else {}
    # A reading's past may predict its future. Otherwise the label's column is the answer itself.
    is_reading = label.operator or label_key in listed or task == "regression"
    if not (data.derive or (data.window.horizon and is_reading)):
        answers[label_key] = "label"
    for key in listed & answers.keys():
        raise FedGenError(
            f"data.features lists '{names.get(key, key)}', the {answers[key]}. Remove it."
        )
    excluded |= answers.keys()
    return [key for key in names if key not in excluded and (key in listed or not listed)]


def profiled_keys(data: DataSettings, names: Mapping[str, str]) -> list[str]:
    """Return the features, and the columns left out that could still name people or times."""
    label = LabelRule.parse(data.label, names).column
    known = set(
        map(column_key, [label, *chain(*role_columns(data).values()), *outcome_columns(data)])
    )
    wanted = set(feature_keys(data, names))
    return [key for key in names if key in wanted or (data.split == "auto" and key not in known)]
