"""A stored run can resume only with the same settings, the same data and the same model."""

from dataclasses import replace
from typing import Any

from flwr.serverapp import Grid

from fedgen_app.builders.network import initial_network
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import join_limited, print_lines
from fedgen_app.config.settings import Settings
from fedgen_app.models.state import read_state
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.folder import RunFolder
from fedgen_app.server.protection import Protection
from fedgen_app.server.schema_agreement import connect, schema_under
from fedgen_app.training.stacking import resumed_stacking
from fedgen_app.transport.client_grid import ClientGrid

# Files may move, as their contents are checked separately. How long to wait, and for whom, may be
# just what has to change for the run to go on.
MAY_CHANGE = {
    "data": {"train", "test"},
    "federation": {"connect_timeout", "round_timeout", "clients", "quorum", "max_rows"},
    "privacy": {"policy"},
}


def read_checkpoint(folder: RunFolder, settings: Settings) -> Checkpoint | None:
    """Return the last checkpoint, if there is one, once it is known to fit the settings."""
    if not folder.checkpoint.exists():
        return None
    progress = Checkpoint.read(folder.checkpoint)
    ignored = MAY_CHANGE
    if settings.data.inject and not settings.data.dataset:  # the list assigns the shortcuts
        ignored = ignored | {"federation": ignored["federation"] - {"clients"}}
    before, now = (each.model_dump(exclude=ignored) for each in (progress.settings, settings))
    if changed := _differences(before, now):
        raise FedGenError(
            f"{folder.config} has changed since the run began: {join_limited(changed, 4)}. "
            "Undo that, or start a new run."
        )
    network = initial_network(settings.model, progress.schema, settings.seed)
    if read_state(network).shapes != progress.state.shapes:
        raise FedGenError(
            f"The model {settings.model.name} has changed shape since the run began. "
            "Undo that, or start a new run."
        )
    return replace(
        progress, settings=settings, stacking=resumed_stacking(progress.stacking, network)
    )


def reconnect(nodes: Grid, progress: Checkpoint, protection: Protection) -> ClientGrid:
    """Connect under the stored schema. Real sites come and go, so it is not agreed anew."""
    settings, schema = progress.settings, progress.schema
    grid = connect(nodes, settings, protection, progress.members, schema)
    # Fingerprints miss a hosted data set, and an upgrade that reads the same files otherwise.
    is_fixed = settings.privacy.epsilon or (progress.members and grid.registry.has_own_data)
    if not (is_fixed or schema_under(schema.plan, grid, settings).encodes_like(schema)):
        raise FedGenError(
            "The training data has changed since the run began, or an upgrade reads it otherwise. "
            "Restore it, or start a new run."
        )
    if progress.seconds:
        print_lines(f"Resuming after round {len(progress.seconds)}.")
    if unsaved := progress.strategy.unsaved:
        print_lines(f"The strategy starts afresh with: {', '.join(unsaved)}.")
    return grid


def _differences(before: Any, now: Any, key: str = "") -> list[str]:
    if isinstance(before, dict) and isinstance(now, dict) and before.keys() == now.keys():
        parts = (_differences(before[name], now[name], f"{key}.{name}") for name in before)
        return [difference for part in parts for difference in part]
    return [] if before == now else [f"{key[1:]} was {before}"]
