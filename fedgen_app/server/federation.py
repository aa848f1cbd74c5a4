"""The experiment and a strategy's hooks share this view of a run under way."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from fedgen_app.builders.audit_inputs import audit_features
from fedgen_app.builders.network import masked_initial_state, recipe_for
from fedgen_app.common.arrays import Array
from fedgen_app.common.formatting import print_lines
from fedgen_app.config.names import ADAPTING_STRATEGIES
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.state import ModelState
from fedgen_app.results.checkpoint import Checkpoint, ModelProgress
from fedgen_app.results.folder import RunFolder, as_json, as_json_line, write_atomic
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.results.strategy_state import StrategyState
from fedgen_app.server.schema_agreement import publish
from fedgen_app.strategies.lifecycle import Lifecycle
from fedgen_app.transport.client_grid import ClientGrid


class RunFederation:
    """This implements `strategies.lifecycle.Federation`."""

    is_fold = False

    def __init__(self, grid: ClientGrid, progress: Checkpoint, folder: RunFolder) -> None:
        self.grid, self.progress, self.folder = grid, progress, folder
        self.settings, self.path = progress.settings, folder.path
        self.features = audit_features(self.schema)
        self.recipe = recipe_for(self.settings, self.schema)
        self.score_name = self.schema.task.score_name
        self.hooks: list[tuple[ModelProgress, Lifecycle]] = []  # whose states a checkpoint saves
        self.reduced: dict[str, Any] = {}  # the saved model's fields that `reduced_models.py` gives

    @property
    def schema(self) -> Schema:
        return self.progress.schema

    @cached_property
    def earlier(self) -> SavedModel | None:
        """Return the model that an update starts from, under this run's encoding."""
        return SavedModel.read(self.folder.earlier) if self.progress.lineage else None

    def mask_tokens(self, masked: dict[str, list[int]]) -> None:
        if masked:
            self.progress.schema = self.schema.without_tokens(masked)
            publish(self.grid.registry, self.schema)

    def initial_model(self, masks: Array) -> ModelState:
        return masked_initial_state(self.settings.model, self.schema, self.settings.seed, masks)

    def saved_model(self, state: ModelState, threshold: float | None = None) -> SavedModel:
        settings, clients = self.settings, list(self.grid.nodes_by_name)
        described = settings.data, clients, threshold
        fields: dict[str, Any] = self.reduced | {"is_threshold_tuned": settings.tunes_threshold}
        return SavedModel(settings.model, self.schema, state, *described, **fields)

    @property
    def delivered(self) -> SavedModel:
        outcome = self.progress.outcome
        model = self.saved_model(self.progress.delivered, outcome.threshold if outcome else None)
        return replace(model, personalised=self.settings.strategy in ADAPTING_STRATEGIES)

    def model_file(self) -> bytes:
        return self.delivered.to_bytes()

    def write(self, name: str, contents: dict[str, Any] | list[dict[str, Any]]) -> None:
        parts = [as_json(contents)] if isinstance(contents, dict) else map(as_json_line, contents)
        write_atomic(self.path / name, "".join(parts).encode())

    def show(self, *lines: str) -> None:
        print_lines(*lines)

    def note(self, text: str) -> None:
        """Print a note, and keep it for the summary and the report."""
        if text not in self.progress.notices:
            self.progress.notices.append(text)
        print_lines(f"Note: {text}")

    def checkpoint(self) -> None:
        for model, hooks in self.hooks:
            model.strategy = StrategyState.of(hooks.state_dict())
        self.progress.members = list(self.grid.clients.values())
        self.progress.write(self.folder.checkpoint)


class FoldFederation(RunFederation):
    """A fold only measures, so it leaves no trace."""

    is_fold = True

    def write(self, name: str, contents: dict[str, Any] | list[dict[str, Any]]) -> None:
        pass

    def show(self, *lines: str) -> None:
        pass

    def checkpoint(self) -> None:
        pass
