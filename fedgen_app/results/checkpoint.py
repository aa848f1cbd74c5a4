"""All that a run needs to go on after a round."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedgen_app.config.settings import Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.state import ModelState
from fedgen_app.results.best import Best
from fedgen_app.results.tensor_file import read_tensors, write_tensors
from fedgen_app.strategies.personal.progress import PersonalizationState
from fedgen_app.strategies.state import StrategyState
from fedgen_app.training.stacking import Stacking
from fedgen_app.transport.registry import ClientInfo


@dataclass(frozen=True)
class Checkpoint:
    settings: Settings
    schema: Schema
    state: ModelState
    memory: StrategyState
    seconds: list[float]  # one for each completed round
    record: dict[str, Any]  # the last round's metrics, which still await its validation
    personal: PersonalizationState | None = None
    members: list[ClientInfo] = field(default_factory=list)  # in the order of their node ids
    notices: list[str] = field(default_factory=list)
    best: Best | None = None  # of the rounds validated so far
    stacking: Stacking | None = None  # which a resumed run keeps, or it would round differently

    def write(self, file: Path) -> None:
        about: dict[str, Any] = {
            "settings": self.settings.model_dump(),
            "schema": self.schema.model_dump(),
            "strategy": {"attributes": self.memory.attributes, "unsaved": self.memory.unsaved},
            "seconds": self.seconds,
            "record": self.record,
            "personal": self.personal and self.personal.model_dump(),
            "members": [member.model_dump(exclude={"notices"}) for member in self.members],
            "notices": self.notices,
            "stacking": self.stacking,
        }
        groups = {"strategy": self.memory.arrays}
        if best := self.best:
            about["best"] = {key: value for key, value in vars(best).items() if key != "state"}
            groups |= {"best": best.state.learned, "best-buffers": best.state.buffers}
        write_tensors(file, self.state, about, **groups)

    @classmethod
    def read(cls, file: Path) -> "Checkpoint":
        state, about, groups = read_tensors(file)
        best = ModelState.from_learned(groups["best"], groups["best-buffers"])
        return cls(
            Settings.model_validate(about["settings"]),
            Schema.model_validate(about["schema"]),
            state,
            StrategyState(arrays=groups["strategy"], **about["strategy"]),
            about["seconds"],
            about["record"],
            PersonalizationState.model_validate(about["personal"])
            if about.get("personal")
            else None,
            [ClientInfo.model_validate(member) for member in about.get("members", [])],
            about.get("notices", []),
            Best(**about["best"], state=best) if "best" in about else None,
            about.get("stacking"),
        )
