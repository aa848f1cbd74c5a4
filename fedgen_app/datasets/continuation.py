"""Keep an earlier run's encoding, and extend it by the columns and categories that are new."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import join_limited
from fedgen_app.common.normalize import column_key, setting_for
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.differences.reference import References
from fedgen_app.datasets.features.base import Feature
from fedgen_app.datasets.features.categorical import Categorical
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.datasets.features.numeric import Numeric
from fedgen_app.datasets.plan import EarlierSite, Plan, join_periods
from fedgen_app.datasets.schema import Schema
from fedgen_app.tasks.classification import Classification
from fedgen_app.tasks.registry import AnyTask

NAMES_SHOWN = 8
OF_THE_LABEL = "label_parsing", "label_keeps_zeros", "season", "own_past", "robust"
OF_THE_SPLIT = {"columns", "linked", "groups", "counters", "timestamps"}
START_AFRESH = "or train without --from"


@dataclass(frozen=True)
class Continuation:
    """`sites` are those that the earlier model trained at, in that run or one before it."""

    schema: Schema
    data: DataSettings
    sites: dict[str, EarlierSite]

    def extend_plan(self, fresh: Plan, data: DataSettings) -> Plan:
        """Read each known column as before, unless `data.types` now says otherwise."""
        earlier = self.schema.plan
        if fresh.task != self.schema.task.name:
            raise FedGenError(
                f"The earlier run's task is {self.schema.task.name}, and this one's is "
                f"{fresh.task}. Set data.task, {START_AFRESH}."
            )
        known, columns = {column_key(each.name): each for each in earlier.columns}, []
        for column in fresh.columns:
            before, types = known.get(column_key(column.name)), (self.data.types, data.types)
            if before and len({setting_for(column.name, each, None) for each in types}) == 1:
                column = before.model_copy(update={"optional": before.optional or column.optional})
            columns.append(column)
        kept = {key: getattr(earlier, key) for key in OF_THE_LABEL}
        plan = fresh.model_copy(update=kept | {"columns": columns, "earlier": self.sites})
        plan.learnt_period = join_periods([earlier.learnt_period, fresh.learnt_period])
        # The same files give the same split only if the same columns link their rows.
        if plan.model_dump(include=OF_THE_SPLIT) != earlier.model_dump(include=OF_THE_SPLIT):
            plan.earlier = {
                n: e.model_copy(update={"fingerprint": ""}) for n, e in self.sites.items()
            }
        return plan

    def extend_schema(self, fresh: Schema, data: DataSettings) -> Schema:
        known = self._kept_features(fresh)
        features = [_extended(known[e.name], e) if e.name in known else e for e in fresh.features]
        task, steps = _continued_task(self.schema.task, fresh.task, data), self.schema.steps
        changes = {"features": features, "latest_features": fresh.features, "task": task}
        return fresh.model_copy(update=changes | {"steps": steps or fresh.steps})

    def references_for(self, schema: Schema) -> References:
        """Return the earlier references where there are any, to show a unit that all changed."""
        earlier, kept = self.schema.references, self._kept_features(schema)
        columns = {
            n: e.model_copy(update={"is_earlier": True})
            for n, e in earlier.columns.items()
            if n in kept
        }
        changes = {
            key: getattr(earlier, key) for key in ("label", "interval") if getattr(earlier, key)
        }
        return schema.references.model_copy(
            update=changes | {"columns": schema.references.columns | columns}
        )

    def source_inputs(self, schema: Schema) -> list[int]:
        """Return the earlier input that each of the schema's continues, or -1 for a new one."""
        kept = self._kept_features(schema)
        indices = {key: at for at, key in enumerate(_input_keys(self.schema))}
        return [indices.get(key, -1) if key[0] in kept else -1 for key in _input_keys(schema)]

    def changes(self, schema: Schema) -> dict[str, Any]:
        """Name the columns and categories that came or went, as `summary.json` does."""
        kept = self._kept_features(schema)
        added = {
            each.name: [*filter(None, _values(each)[len(_values(kept[each.name])) :])]
            for each in schema.features
            if each.name in kept
        }
        return {
            "new_columns": [name for name in schema.names if name not in kept],
            "dropped_columns": [name for name in self.schema.names if name not in kept],
            "new_categories": {name: values for name, values in added.items() if values},
        }

    def notices(self, schema: Schema) -> Iterator[str]:
        found = self.changes(schema)
        if names := found["new_columns"]:
            yield f"New since the earlier run, and learnt from now on: {_quoted(names)}."
        for name, values in found["new_categories"].items():
            yield f"'{name}' has new values, which are learnt from now on: {_quoted(values)}."
        if names := found["dropped_columns"]:
            yield f"The earlier model had {_quoted(names)}, and this one starts without."

    def _kept_features(self, schema: Schema) -> dict[str, Feature]:
        """Return the earlier features whose encoding goes on. A constant one had none."""
        now = {each.name: each for each in schema.latest_features or schema.features}
        types = [{each.name: each.type for each in s.plan.columns} for s in (self.schema, schema)]
        return {
            each.name: each
            for each in self.schema.features
            if each.name in now
            and types[0].get(each.name) == types[1].get(each.name)
            and each.kind == now[each.name].kind
            and (_varies(each) or not _varies(now[each.name]))
        }


def _continued_task(earlier: AnyTask, fresh: AnyTask, data: DataSettings) -> AnyTask:
    """Keep what the outputs mean, and count the rows as they now are."""
    if not (isinstance(earlier, Classification) and isinstance(fresh, Classification)):
        times = {"survival_times": data.survival_times} if data.survival_times else {}
        return earlier.model_copy(update=times | {"training_rows": fresh.training_rows})
    indices = earlier.encode_targets(np.array(fresh.classes, dtype=object)).tolist()
    if new := [name for name, index in zip(fresh.classes, indices, strict=True) if index < 0]:
        raise FedGenError(
            f"The earlier model has no output for the class {_quoted(new)}. Name a known class "
            f"for it in data.recode, leave its rows out with data.filter, {START_AFRESH}."
        )
    counts = dict(zip(indices, fresh.class_rows, strict=True))
    rows = [counts.get(index, 1) for index in range(earlier.outputs)]
    task = earlier.model_copy(update={"class_rows": rows, "decision_weights": None})
    if data.positive and fresh.positive is not None and task.outputs == 2:
        task.positive = indices[fresh.positive]
    return task


def _extended(earlier: Any, fresh: Any) -> Any:
    """Append the inputs that are new. The others keep their place and their scaling."""
    if isinstance(earlier, Mixed):
        both = earlier.category and fresh.category and _extended(earlier.category, fresh.category)
        parts = {"category": both or earlier.category or fresh.category}
        return earlier.model_copy(
            update=parts | {"number": _extended(earlier.number, fresh.number)}
        )
    changes: dict[str, Any]
    if isinstance(earlier, Categorical):
        known = {*earlier.values}
        changes = {"values": [*earlier.values, *(e for e in fresh.values if e not in known)]}
    elif isinstance(earlier, Numeric) and fresh.marks_missing:
        changes = {"marks_missing": True}
    else:
        return earlier
    scaling = {
        key: pair
        for each in (fresh, earlier)
        for key, pair in zip(_keys(each), zip(each.mean, each.scale, strict=True), strict=True)
    }
    keys = _keys(earlier, changes)
    mean, scale = map(list, zip(*(scaling[key] for key in keys), strict=True))
    return earlier.model_copy(update=changes | {"mean": mean, "scale": scale})


def _keys(feature: Feature, changes: dict[str, Any] | None = None) -> list[Hashable]:
    """Name each of a feature's inputs, or those that it would have after the changes."""
    changes = changes or {}
    if isinstance(feature, Mixed):
        return [*_keys(feature.number), *(_keys(feature.category) if feature.category else [])]
    if isinstance(feature, Categorical):
        blocks = range(feature.width // len(feature.values))  # a trace has counts and a last value
        return [(block, each) for block in blocks for each in changes.get("values", feature.values)]
    if isinstance(feature, Numeric):
        is_marked = changes.get("marks_missing", feature.marks_missing)
        return [*range(feature.width - feature.marks_missing), *["missing"] * is_marked]
    return [*range(feature.width)]


def _input_keys(schema: Schema) -> list[tuple[str, Hashable]]:
    return [(each.name, key) for each in schema.features for key in _keys(each)]


def _values(feature: Feature) -> list[str]:
    named = feature.category if isinstance(feature, Mixed) else feature
    return named.values if isinstance(named, Categorical) else []


def _varies(feature: Feature) -> bool:
    return not isinstance(feature, Numeric) or any(
        feature.scale[: feature.width - feature.marks_missing]
    )


def _quoted(names: list[str]) -> str:
    return join_limited([*map(repr, names)], NAMES_SHOWN)
