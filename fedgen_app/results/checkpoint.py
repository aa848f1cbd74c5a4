"""All that a run needs to go on after a round."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedgen_app.config.settings import Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.state import ModelState
from fedgen_app.results.tensor_file import read_tensors, write_tensors
from fedgen_app.strategies.memory import Memory
from fedgen_app.strategies.personal_progress import Progress


@dataclass(frozen=True)
class Checkpoint:
    settings: Settings
    schema: Schema
    state: ModelState
    memory: Memory
    seconds: list[float]  # one for each completed round
    record: dict[str, Any]  # the last round's metrics, which still await its validation
    personal: Progress | None = None

    def write(self, file: Path) -> None:
        about = {
            "settings": self.settings.model_dump(),
            "schema": self.schema.model_dump(),
            "strategy": {"attributes": self.memory.attributes, "unsaved": self.memory.unsaved},
            "seconds": self.seconds,
            "record": self.record,
            "personal": self.personal and self.personal.model_dump(),
        }
        write_tensors(file, self.state, about, strategy=self.memory.arrays)

    @classmethod
    def read(cls, file: Path) -> "Checkpoint":
        state, about, groups = read_tensors(file)
        return cls(
            Settings.model_validate(about["settings"]),
            Schema.model_validate(about["schema"]),
            state,
            Memory(arrays=groups["strategy"], **about["strategy"]),
            about["seconds"],
            about["record"],
            Progress.model_validate(about["personal"]) if about.get("personal") else None,
        )
