"""One run from start to finish, on any Grid."""

import time
from dataclasses import replace
from typing import Any, cast

from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedgen_app.agreement import agree_schema, brief, connect
from fedgen_app.config.data import DataSettings
from fedgen_app.config.run_config import RunRequest
from fedgen_app.config.settings import FedGenSettings, Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.errors import FedGenError
from fedgen_app.guard import audit_sites, starting_masks
from fedgen_app.models.build import find_network
from fedgen_app.models.state import ModelState
from fedgen_app.network import initial_state, masked_start
from fedgen_app.personalisation import personalise
from fedgen_app.results import console
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.results.summary import summarise_local, summarise_run, tally_in
from fedgen_app.results.verdicts import in_brief
from fedgen_app.strategies import FedGen
from fedgen_app.strategies.loop import RoundLoop
from fedgen_app.strategies.memory import recall, remember
from fedgen_app.strategies.personalised import Personalised
from fedgen_app.strategies.registry import build_strategy
from fedgen_app.training.metrics import Tally
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.wording import say


def run_experiment(nodes: Grid, request: RunRequest) -> None:
    settings, folder = request.settings, request.folder
    strategy = build_strategy(settings)
    find_network(settings.model.name, settings.model.arguments)  # fail before waiting for nodes
    grid = connect(nodes, settings)
    _require_test_rows(grid, settings.data)
    schema, notices = agree_schema(grid, settings)
    progress = _starting_point(request, schema, strategy)
    schema = progress.schema  # a resumed run goes on with the very same numbers
    brief(grid, schema)
    console.announce(settings, grid.members.values(), schema, notices, folder.path)

    clients = [member.name for member in grid.members.values()]
    start = SavedModel(settings.model, schema, progress.state, settings.data, clients)
    if isinstance(strategy, Personalised) and strategy.method.from_scratch:
        start = replace(start, threshold=cast(float | None, settings.threshold))
        figures, seconds = personalise(grid, strategy, progress, start, folder)
        summary = summarise_local(settings, start, seconds, figures, grid.members, notices)
    else:
        summary = _federate(grid, strategy, request, progress, start, notices)
    audited = folder.read_audit()
    summary["verdicts"] = {name: each["verdict"] for name, each in audited.items()}
    folder.write_summary(summary)
    console.show_result(summary, audited, folder.path)


def _federate(
    grid: ClientGrid,
    strategy: Strategy,
    request: RunRequest,
    progress: Checkpoint,
    start: SavedModel,
    notices: list[str],
) -> dict[str, Any]:
    """Train the global model, let clients adapt it if they are to, and test it."""
    settings, folder = request.settings, request.folder
    loop = RoundLoop(grid, strategy, settings, len(start.schema.features))
    base = strategy.base if isinstance(strategy, Personalised) else strategy
    try:
        if isinstance(base, FedGen) and not progress.seconds:
            progress = replace(progress, state=_masked(grid, progress, base.settings, folder))
        while len(progress.seconds) < settings.rounds:
            progress = _advance(loop, strategy, progress, folder)
    except FedGenError:
        if not request.resume:
            folder.release_if_untrained()
        raise

    threshold, adapts = _threshold(loop, progress), base is not strategy
    model = replace(start, state=progress.state, threshold=threshold, personalised=adapts)
    model.write(folder.model)
    personal = {}
    if isinstance(strategy, Personalised):
        personal["personal"], _ = personalise(grid, strategy, progress, model, folder)
    validation, tested = loop.assess(settings.rounds, model.state, threshold)
    folder.add_metrics(progress.record | {"validation": validation})
    summary = summarise_run(
        settings, model, progress.seconds, validation, tested, grid.members, notices
    )
    return summary | personal


def _require_test_rows(grid: ClientGrid, data: DataSettings) -> None:
    if not any(member.rows["test"] for member in grid.members.values()):
        fix = "lower data.window.length" if data.window.length else "raise data.test-share"
        raise FedGenError(
            f"No client has a {data.noun} to test on. Give data.test-clients, or {fix}."
        )


def _masked(
    grid: ClientGrid, start: Checkpoint, fedgen: FedGenSettings, folder: RunFolder
) -> ModelState:
    settings, schema, report = start.settings, start.schema, None
    if fedgen.guard:
        report = audit_sites(grid, settings, schema, fedgen)
        folder.write_audit(report)
        say(*in_brief(report))
    return masked_start(
        settings.model, schema, settings.seed, starting_masks(fedgen, schema, report)
    )


def _threshold(loop: RoundLoop, progress: Checkpoint) -> float | None:
    goal, positive = progress.settings.threshold, progress.schema.positive
    if not isinstance(goal, str) or positive is None:
        return goal if isinstance(goal, float) else None
    replies = loop.tally_validation(progress.settings.rounds, progress.state).replies
    chosen = Tally.total(map(tally_in, replies)).best_threshold(positive, goal) if replies else None
    if chosen is None:
        say("Note: the validation rows lack a class, so no threshold was chosen.")
    return chosen


def _starting_point(request: RunRequest, schema: Schema, strategy: Strategy) -> Checkpoint:
    settings, folder = request.settings, request.folder
    initial = initial_state(settings.model, schema, settings.seed)
    if request.resume and folder.checkpoint.exists():
        progress = Checkpoint.read(folder.checkpoint)
        if _wherever_the_files_are(progress.settings) != _wherever_the_files_are(settings):
            raise FedGenError(
                f"{folder.config} has changed since the run began. Undo that, or start a new run."
            )
        if not schema.encodes_like(progress.schema):
            raise FedGenError(
                "The training data has changed since the run began. Restore it, or start a new run."
            )
        if initial.shapes != progress.state.shapes:
            raise FedGenError(
                f"The model {settings.model.name} has changed shape since the run began. "
                "Undo that, or start a new run."
            )
        recall(strategy, progress.memory)
        rounds, kind = (
            (progress.personal or progress).seconds,
            "personal " * bool(progress.personal),
        )
        say(f"Resuming after {kind}round {len(rounds)}.")
        if progress.memory.unsaved:
            say(f"The strategy starts afresh with: {', '.join(progress.memory.unsaved)}.")
    else:
        progress = Checkpoint(settings, schema, initial, remember(strategy), seconds=[], record={})
    if request.resume:
        folder.keep_metrics(max(len(progress.seconds) - 1, 0))
    else:
        folder.claim(settings)
    return progress


def _wherever_the_files_are(settings: Settings) -> dict[str, Any]:
    """Files may move between a run and its resumption. Their contents are checked apart."""
    return settings.model_dump(exclude={"data": {"train", "test"}})


def _advance(
    loop: RoundLoop, strategy: Strategy, last: Checkpoint, folder: RunFolder
) -> Checkpoint:
    started, number = time.perf_counter(), len(last.seconds) + 1
    played = loop.play(number, last.state)
    if last.record:
        folder.add_metrics(last.record | {"validation": played.validation_before})
    model = SavedModel(last.settings.model, last.schema, played.state)
    record = {
        "round": number,
        "train": played.train,
        "gates": model.gates,
        "trained": played.trained,
        "left_out": played.left_out,
    }
    seconds = [*last.seconds, time.perf_counter() - started]
    progress = replace(
        last, state=played.state, memory=remember(strategy), seconds=seconds, record=record
    )
    progress.write(folder.checkpoint)
    console.show_round(number, last.settings.rounds, played, model.suppressed)
    seconds[-1] = time.perf_counter() - started  # now with the checkpoint, as the user waits for it
    return progress
