"""Optional hooks let a strategy act before and after the rounds, and save its state."""

from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any, Protocol

from flwr.serverapp.strategy import Strategy
from pydantic import BaseModel

from fedgen_app.audit.features import Features
from fedgen_app.common.arrays import Array
from fedgen_app.config.recipe import Recipe
from fedgen_app.config.settings import Settings
from fedgen_app.models.state import ModelState
from fedgen_app.transport.client_grid import ClientGrid

# Numbers, text, arrays, tensors, ArrayRecords, and plain containers of those.
State = dict[str, Any]


class Federation(Protocol):
    """A hook sees the run through this. `transport.exchange.ask` queries the grid's clients.

    `initialize` is also called for each fold, whose grid has fewer training sites, and which
    writes, shows and saves nothing.
    """

    grid: ClientGrid
    settings: Settings
    features: Features
    recipe: Recipe
    score_name: str  # the task's
    path: Path  # of the run's folder
    is_fold: bool

    def mask_tokens(self, masked: dict[str, list[int]]) -> None:
        """Take words or activities out of the encoding, by feature, during `prepare`."""

    def initial_model(self, masks: Array) -> ModelState:
        """Return untrained weights under these masks."""

    def model_file(self) -> bytes:
        """Return the delivered model's file, during `finalize`."""

    def write(self, name: str, contents: dict[str, Any] | list[dict[str, Any]]) -> None:
        """Write a file into the run's folder: a dict as JSON, and a list as JSON Lines."""

    def show(self, *lines: str) -> None:
        """Print lines for the user."""

    def checkpoint(self) -> None:
        """Save the run with the strategy's present state."""


class Lifecycle:
    """A strategy inherits from this, beside Flower's `Strategy`, to have its hooks called."""

    def prepare(self, federation: Federation) -> None:
        """Act on the encoding, which the folds share, once before `initialize`."""

    def initialize(self, federation: Federation, model: ModelState) -> ModelState:
        """Return the model that round 1 starts from. A run resumed after that round skips this."""
        return model

    def finalize(self, federation: Federation, model: ModelState) -> dict[str, Any]:
        """Act on the delivered model before it is tested, and return keys for `summary.json`."""
        return {}

    def state_dict(self) -> State:
        """Return what a resumed run needs. By default that is every attribute."""
        return dict(_attributes(self._state_owner()))

    def load_state_dict(self, state: State) -> None:
        for path, value in state.items():
            *wrapped, name = path.split(".")
            setattr(reduce(getattr, wrapped, self._state_owner()), name, value)

    def _state_owner(self) -> object:
        return self


class _DefaultHooks(Lifecycle):
    def __init__(self, strategy: Strategy) -> None:
        self._strategy = strategy

    def _state_owner(self) -> object:
        return self._strategy


def hooks_of(strategy: Strategy) -> Lifecycle:
    """Return the strategy's own hooks, or the default ones for any other Flower strategy."""
    return strategy if isinstance(strategy, Lifecycle) else _DefaultHooks(strategy)


def _attributes(owner: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in vars(owner).items():
        if isinstance(value, Strategy):
            yield from _attributes(value, f"{prefix}{name}.")
        # Functions and settings come back with the constructor. A network is callable, but learns.
        elif hasattr(value, "parameters") or not (callable(value) or isinstance(value, BaseModel)):
            yield f"{prefix}{name}", value
