"""Personalisation as part of a run: after the global model is saved, and before the summary."""

import shutil
from dataclasses import replace
from typing import Any

from fedgen_app.results import personal_console
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.personal_summary import summarise_personal
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.strategies.personal_loop import PersonalLoop, Progress
from fedgen_app.strategies.personalised import Personalised
from fedgen_app.transport.client_grid import ClientGrid


def personalise(
    grid: ClientGrid, strategy: Personalised, last: Checkpoint, start: SavedModel, folder: RunFolder
) -> tuple[dict[str, Any], list[float]]:
    """The summary's `personal`, and each round's seconds."""
    progress, method = last.personal or Progress(), strategy.method
    timeout = last.settings.federation.round_timeout
    loop = PersonalLoop(grid, strategy, progress, folder.path, timeout)
    # Nodes name their folders after the run, so a resumed one must know that name.
    checkpoint = replace(last, personal=progress)
    checkpoint.write(folder.checkpoint)

    shown = len(progress.left_out)
    loop.enrol(start.to_bytes())
    personal_console.announce(progress, method)
    while not loop.is_done:
        adapted, reviews = loop.play()
        checkpoint.write(folder.checkpoint)
        personal_console.show_round(progress, method, adapted, reviews, progress.left_out[shown:])
        shown = len(progress.left_out)
    outcome = loop.settle()
    personal_console.show_faults(progress.left_out[shown:])
    if progress.simulated:
        shutil.rmtree(folder.personal_work, ignore_errors=True)
    unseen = {member.name for member in grid.members.values() if member.held_out}
    return summarise_personal(progress, method, outcome, unseen), progress.seconds
