"""What a report reads of a run's folder: no model, and none of the data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedgen_app.config.keys import is_name
from fedgen_app.config.problems import validate
from fedgen_app.config.settings import Settings
from fedgen_app.config.yaml_text import parse_yaml
from fedgen_app.report.plots import Point
from fedgen_app.results.folder import RunFolder, parse_json
from fedgen_app.results.scores import UNSEEN_SITES

Record = dict[str, Any]


@dataclass(frozen=True)
class StoredRun:
    """Each file is read when it is first needed."""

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
        """With `gates` as an array, since a long run of a wide table has millions."""
        return [
            each | {"gates": np.array(list(each["gates"].values()), dtype=np.float32)}
            for each in _lines(self.folder.metrics)
        ]

    @cached_property
    def candidates(self) -> dict[str, list[Record]]:
        return {each["client"]: each["candidates"] for each in _lines(self.folder.candidates)}

    @property
    def audited(self) -> dict[str, Record]:
        return self.audit.get("features", {})

    @property
    def personal(self) -> Record:
        return self.summary.get("personal", {})

    @property
    def has_unseen(self) -> bool:
        return self.summary["test_scope"] == UNSEEN_SITES

    @property
    def noun(self) -> str:
        return self.settings.data.noun

    @property
    def tested_classes(self) -> dict[str, Record]:
        by_class = self.summary.get("test_by_class") or {}
        return {name: each for name, each in by_class.items() if each["rows"]}

    @property
    def of_unknown_classes(self) -> int:
        return self.summary["test_rows"] - sum(
            each["rows"] for each in self.tested_classes.values()
        )

    @property
    def fixed_answer(self) -> float:
        """The accuracy of always naming the commonest of the tested classes."""
        return (
            max(each["rows"] for each in self.tested_classes.values()) / self.summary["test_rows"]
        )

    def curve(self, part: str, key: str) -> list[Point]:
        """A strategy of the user's own may have put anything under that key."""
        values = ((each["round"], (each.get(part) or {}).get(key)) for each in self.rounds)
        return [(at, y) for at, y in values if isinstance(y, int | float) and math.isfinite(y)]


def _lines(file: Path) -> Iterator[Record]:
    if file.exists():
        with file.open("rb") as lines:
            yield from (parse_json(line, file) for line in lines)
