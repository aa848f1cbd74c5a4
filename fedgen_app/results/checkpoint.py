"""A checkpoint holds all that a run needs to resume after a round."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import InstanceOf, TypeAdapter

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.errors import wrap_errors
from fedgen_app.common.migrations import migrate_checkpoint
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.state import ModelState
from fedgen_app.models.wide_deep import additive_only
from fedgen_app.queries.clients import ClientInfo
from fedgen_app.results.best import Best
from fedgen_app.results.strategy_state import StrategyState
from fedgen_app.results.tensor_file import read_tensors, write_tensors
from fedgen_app.training.momentum import ServerState
from fedgen_app.training.stacking import Stacking

ARRAYS: Any = {"state": True, "strategy": {"arrays"}, "best": {"state"}, "server": True}
NOT_IN_HEADER = ARRAYS | {"members": {"__all__": {"notices"}}, "folds": {"__all__": ARRAYS}}


@dataclass(kw_only=True)
class ModelProgress:
    """This is the state of one model's training: the run's own, or that of a fold of sites."""

    state: InstanceOf[ModelState]
    strategy: StrategyState = field(default_factory=StrategyState)
    server: InstanceOf[ServerState] = field(default_factory=ServerState)
    best: Best | None = None  # of the rounds validated so far
    held_out: list[str] = field(default_factory=list)  # the fold's sites

    @property
    def latest(self) -> ModelState:
        return self.server.smoothed(self.state)

    def groups(self) -> dict[str, Arrays]:
        groups = {"learned": self.state.learned, "buffers": self.state.buffers, **vars(self.server)}
        if best := self.best:
            groups |= {"best": best.state.learned, "best-buffers": best.state.buffers}
        return groups | {"strategy": self.strategy.arrays}


@dataclass
class Outcome:
    """This is decided after the last round, and kept so that a resume cannot decide otherwise."""

    round: int  # the one that is delivered
    validation: dict[str, Any]  # of the last round
    calibration: list[list[float]] | None = None
    calibrated_on: str | None = None
    threshold: float | None = None
    expected: dict[str, Any] | None = None  # at a new site


@dataclass(frozen=True)
class Lineage:
    """An update keeps this of the run that it started from, whose folder may go meanwhile."""

    run: str
    weights_sha256: str
    rounds: int  # that its model has behind it
    expected: dict[str, Any] | None  # at a new site
    masked: dict[str, dict[str, Any]]  # the audit's entries, of features masked whole or in part
    named: list[str]  # the features whose mask a setting decided
    changes: dict[str, Any]


@dataclass(kw_only=True)
class Checkpoint(ModelProgress):
    settings: Settings
    schema: Schema
    stacking: Stacking  # which a resumed run keeps, or it would round differently
    notices: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)  # one for each completed round
    record: dict[str, Any] = field(default_factory=dict)  # metrics that await their validation
    members: list[ClientInfo] = field(default_factory=list)  # in the order of their node ids
    start: dict[str, Any] | None = None  # how the exact start was fitted
    folds: list[ModelProgress] = field(default_factory=list)
    outcome: Outcome | None = None
    is_reduced: bool = False  # whether it trains again without some features, under given masks
    lineage: Lineage | None = None

    def chosen(self, model: ModelProgress) -> tuple[int, ModelState]:
        """Return the round that `deliver` names so far, and its model."""
        if model.best and self.settings.deliver == "best":
            return model.best.round, model.best.state
        return len(self.seconds), model.latest

    @property
    def delivered(self) -> ModelState:
        number, state = self.chosen(self)
        if not (outcome := self.outcome):
            return state
        state = additive_only(state) if outcome.round < number else state
        return state.calibrated(np.array(outcome.calibration) if outcome.calibration else None)

    def write(self, file: Path) -> None:
        groups = self.groups()
        for number, fold in enumerate(self.folds):
            groups |= {f"fold-{number}-{name}": arrays for name, arrays in fold.groups().items()}
        write_tensors(file, self.state, _ADAPTER.dump_python(self, exclude=NOT_IN_HEADER), **groups)

    @classmethod
    def read(cls, file: Path) -> "Checkpoint":
        state, header, groups = read_tensors(file)
        groups |= {"learned": state.learned, "buffers": state.buffers}
        with wrap_errors(f"{file} is damaged"):
            header = migrate_checkpoint(header, file.parent)
            _add_arrays(header, groups, "")
            for number, fold in enumerate(header.get("folds", [])):
                _add_arrays(fold, groups, f"fold-{number}-")
            return _ADAPTER.validate_python(header)


def _add_arrays(header: dict[str, Any], groups: dict[str, Arrays], prefix: str) -> None:
    def state(learned: str, buffers: str) -> ModelState:
        return ModelState.from_learned(groups[prefix + learned], groups[prefix + buffers])

    header["state"] = state("learned", "buffers")
    header["strategy"]["arrays"] = groups[prefix + "strategy"]
    header["server"] = ServerState(**{name: groups[prefix + name] for name in vars(ServerState())})
    if best := header.get("best"):
        best["state"] = state("best", "best-buffers")


_ADAPTER = TypeAdapter(Checkpoint)
