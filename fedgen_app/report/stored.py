"""A report reads only a run's JSON and YAML files: no model, and none of the data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedgen_app.common.formatting import pluralize
from fedgen_app.common.metrics import Metric, metric_of
from fedgen_app.common.migrations import migrate_round
from fedgen_app.config.keys import is_name
from fedgen_app.config.settings import Settings
from fedgen_app.config.validation import validate
from fedgen_app.config.yaml_text import parse_yaml
from fedgen_app.report.plots import Point
from fedgen_app.results.folder import RunFolder, parse_json
from fedgen_app.results.scores import UNSEEN_SITES
from fedgen_app.tasks.registry import TASKS

Record = dict[str, Any]


@dataclass(frozen=True)
class StoredRun:
    """A finished run reads each of its files when it is first needed."""

    folder: RunFolder

    @cached_property
    def settings(self) -> Settings:
        file = self.folder.config
        return validate(Settings, parse_yaml(file.read_bytes(), str(file), is_name))

    @cached_property
    def summary(self) -> Record:
        return self.folder.read_summary()

    @cached_property
    def audit(self) -> Record:
        return self.folder.read_audit()

    @cached_property
    def rounds(self) -> list[Record]:
        """Return each round's record. Its `gates` are an array, since a run can have millions."""
        return [
            record | {"gates": np.array(list(record["gates"].values()), dtype=np.float32)}
            for record in map(migrate_round, _read_jsonl(self.folder.metrics))
        ]

    @cached_property
    def candidates(self) -> dict[str, list[Record]]:
        return {each["client"]: each["candidates"] for each in _read_jsonl(self.folder.candidates)}

    @property
    def audited(self) -> dict[str, Record]:
        """Return the audit's entry for each feature."""
        return self.audit.get("features", {})

    @property
    def personal(self) -> Record:
        return self.summary.get("personal", {})

    @property
    def has_unseen(self) -> bool:
        return self.summary["test_scope"] == UNSEEN_SITES

    @property
    def has_global_model(self) -> bool:
        return bool(self.summary["weights_sha256"])

    @property
    def is_private(self) -> bool:
        return bool(self.settings.privacy.epsilon)

    @property
    def has_real_nodes(self) -> bool:
        return bool((self.summary["privacy"] or {}).get("real_nodes"))

    @cached_property
    def sites(self) -> dict[str, Record]:
        """Return every site or, for an earlier release's run, those that were tested."""
        if data := self.summary["data"]:
            return dict(data["sites"])
        clients = self.summary["clients"].items()
        return {name: {"unseen": each["unseen"], "rows": None} for name, each in clients}

    @property
    def scope(self) -> str:
        """Say which rows the test scores are of."""
        whose = "the unseen sites'" if self.has_unseen else "the training sites' test"
        return f"{whose} {self.noun}s"

    @property
    def noun(self) -> str:
        return self.settings.data.noun

    @property
    def score_name(self) -> str:
        return TASKS[self.summary["task"]].score_name

    @property
    def metric(self) -> Metric:
        return metric_of(self.score_name)

    @property
    def site_metric_name(self) -> str:
        return TASKS[self.summary["task"]].site_metric_name

    @property
    def headline_name(self) -> str:
        """Return the task's headline metric or, where that is undefined, its score."""
        name = TASKS[self.summary["task"]].headline_name
        return self.score_name if self.summary.get(f"test_{name}") is None else name

    @property
    def test_score(self) -> float | None:
        return self.summary[f"test_{self.score_name}"]

    def count(self, examples: int) -> str:
        """Write a number of examples. Differential privacy counts each person once, with noise."""
        if not self.is_private:
            return pluralize(examples, self.noun)
        return f"about {examples:,} {'people' if self.settings.data.group else 'rows'}"

    def curve(self, part: str, key: str) -> list[Point]:
        """Return a metric by round. A custom strategy may log anything, so keep only numbers."""
        values = ((record["round"], (record.get(part) or {}).get(key)) for record in self.rounds)
        return [(x, y) for x, y in values if isinstance(y, int | float) and math.isfinite(y)]


def _read_jsonl(file: Path) -> Iterator[Record]:
    if file.exists():
        with file.open("rb") as lines:
            yield from (parse_json(line, file) for line in lines)
