"""A checkpoint holds all that a run needs to resume after a round."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import InstanceOf, TypeAdapter

from fedgen_app.common.errors import wrap_errors
from fedgen_app.common.migrations import migrate_checkpoint
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.state import ModelState
from fedgen_app.queries.clients import ClientInfo
from fedgen_app.results.best import Best
from fedgen_app.results.strategy_state import StrategyState
from fedgen_app.results.tensor_file import read_tensors, write_tensors
from fedgen_app.training.stacking import Stacking

NOT_IN_HEADER: Any = {"state": True, "strategy": {"arrays"}, "best": {"state"}}  # the arrays
NOT_IN_HEADER |= {"members": {"__all__": {"notices"}}}


@dataclass
class Checkpoint:
    settings: Settings
    schema: Schema
    state: InstanceOf[ModelState]
    stacking: Stacking  # which a resumed run keeps, or it would round differently
    notices: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    strategy: StrategyState = field(default_factory=StrategyState)
    seconds: list[float] = field(default_factory=list)  # one for each completed round
    record: dict[str, Any] = field(default_factory=dict)  # metrics that await their validation
    members: list[ClientInfo] = field(default_factory=list)  # in the order of their node ids
    best: Best | None = None  # of the rounds validated so far

    def write(self, file: Path) -> None:
        groups = {"strategy": self.strategy.arrays}
        if best := self.best:
            groups |= {"best": best.state.learned, "best-buffers": best.state.buffers}
        write_tensors(file, self.state, _ADAPTER.dump_python(self, exclude=NOT_IN_HEADER), **groups)

    @classmethod
    def read(cls, file: Path) -> "Checkpoint":
        state, header, groups = read_tensors(file)
        with wrap_errors(f"{file} is damaged"):
            header = migrate_checkpoint(header, file.parent)
            header["strategy"]["arrays"] = groups["strategy"]
            if best := header.get("best"):
                best["state"] = ModelState.from_learned(groups["best"], groups["best-buffers"])
            return _ADAPTER.validate_python(header | {"state": state})


_ADAPTER = TypeAdapter(Checkpoint)
