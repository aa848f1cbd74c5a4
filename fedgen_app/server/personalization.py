"""Personalisation as part of a run: after the global model is saved, and before the summary."""

import shutil
from dataclasses import replace
from typing import Any

from fedgen_app.common.formatting import print_lines
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.strategies.personal import console as personal_console
from fedgen_app.strategies.personal.loop import PersonalLoop
from fedgen_app.strategies.personal.progress import PersonalizationState
from fedgen_app.strategies.personal.summary import list_candidates, summarise_personal
from fedgen_app.strategies.personalized import Personalized
from fedgen_app.transport.client_grid import ClientGrid


def personalise(
    grid: ClientGrid, strategy: Personalized, last: Checkpoint, start: SavedModel, folder: RunFolder
) -> tuple[dict[str, Any], list[float]]:
    """The summary's `personal`, and each round's seconds."""
    progress, method = last.personal or PersonalizationState(), strategy.method
    loop = PersonalLoop(grid, strategy, progress, folder.path, start.to_bytes())

    def save() -> None:
        members = list(grid.members.values())
        replace(last, personal=loop.progress, members=members).write(folder.checkpoint)

    save()  # nodes name their folders after the run, so a resumed one must know that name
    loop.enrol()
    if progress.seconds and not loop.progress.seconds:
        print_lines("A client has none of its earlier work, so personalisation begins again.")
    progress, shown = loop.progress, 0
    personal_console.announce(progress, method)
    while not loop.is_done:
        adapted, reviews = loop.play()
        save()
        personal_console.show_round(progress, method, adapted, reviews, progress.left_out[shown:])
        shown = len(progress.left_out)
    outcome = loop.settle()
    personal_console.show_faults([*progress.left_out[shown:], *outcome.refused])
    if progress.simulated and not outcome.unfinished:
        shutil.rmtree(folder.personal_work, ignore_errors=True)
    folder.write_candidates(list_candidates(outcome))
    return summarise_personal(progress, method, outcome, loop.unseen), progress.seconds
