"""One run from start to finish, on any Grid."""

import time
from dataclasses import replace
from typing import Any, cast

from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedgen_app.audit.console import brief_lines
from fedgen_app.builders.network import initial_state, masked_start, stacking_for
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import print_lines
from fedgen_app.config.data import DataSettings
from fedgen_app.config.settings import Settings
from fedgen_app.config.strategies import FedGenSettings
from fedgen_app.models.build import find_network
from fedgen_app.models.state import ModelState
from fedgen_app.queries.records import tally_in
from fedgen_app.report.run_page import announcing, write_report
from fedgen_app.results.best import better
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.server import console
from fedgen_app.server.personalization import personalise
from fedgen_app.server.request import RunRequest
from fedgen_app.server.resumption import announce_resumption, check_encoding, stored_progress
from fedgen_app.server.round_loop import RoundLoop
from fedgen_app.server.schema_agreement import agree_schema, connect, schema_under
from fedgen_app.server.shortcut_audit import audit_sites, starting_masks
from fedgen_app.server.summary import (
    counted_tallies,
    summarise_best,
    summarise_local,
    summarise_run,
)
from fedgen_app.strategies import FedGen
from fedgen_app.strategies.personalized import Personalized
from fedgen_app.strategies.registry import build_strategy
from fedgen_app.strategies.state import remember
from fedgen_app.strategies.wrapper import innermost
from fedgen_app.tasks.class_counts import ClassificationCounts
from fedgen_app.transport.client_grid import ClientGrid


def run_experiment(nodes: Grid, request: RunRequest) -> None:
    with request.claimed(), request.folder.held():
        _carry_out(nodes, request.settings, request.folder)


def _carry_out(nodes: Grid, settings: Settings, folder: RunFolder) -> None:
    strategy = build_strategy(settings)
    find_network(settings.model.name, settings.model.arguments)  # fail before waiting for nodes
    if stored := stored_progress(folder, settings, strategy):
        grid, progress = _resume(nodes, replace(stored, settings=settings))
    else:
        grid, progress = _begin(nodes, settings, strategy)
    grid.registry.run_spec = replace(grid.registry.run_spec, stacking=str(progress.stacking))
    folder.keep_metrics(max(len(progress.seconds) - 1, 0))
    schema, notices = progress.schema, progress.notices
    console.announce(settings, grid.members.values(), schema, notices, folder.path)

    start = SavedModel(settings.model, schema, progress.state, settings.data, _names(grid))
    if isinstance(strategy, Personalized) and strategy.method.from_scratch:
        start = replace(start, threshold=cast(float | None, settings.threshold))
        figures, seconds = personalise(grid, strategy, progress, start, folder)
        summary = summarise_local(settings, start, seconds, figures, grid.members, notices)
    else:
        summary = _federate(grid, strategy, progress, start, folder)
    audited = folder.read_audit()
    summary["verdicts"] = {name: each["verdict"] for name, each in audited.items()}
    summary["notices"] = [*notices, *folder.read_notices()]
    summary["stacking"] = progress.stacking
    folder.write_summary(summary)
    console.show_result(summary, audited, folder.path)
    announcing(folder.report, lambda: write_report(folder))


def _begin(nodes: Grid, settings: Settings, strategy: Strategy) -> tuple[ClientGrid, Checkpoint]:
    grid = connect(nodes, settings)
    schema, notices = agree_schema(grid, settings)
    _require_test_rows(grid, settings.data)
    state = initial_state(settings.model, schema, settings.seed)
    start = Checkpoint(settings, schema, state, remember(strategy), [], {}, notices=notices)
    return grid, replace(start, stacking=stacking_for(settings, schema))


def _resume(nodes: Grid, progress: Checkpoint) -> tuple[ClientGrid, Checkpoint]:
    """With the very same encoding. Real sites may have come and gone, so none is agreed anew."""
    grid = connect(nodes, progress.settings, progress.members, progress.schema)
    if not (progress.members and grid.registry.has_own_data):
        check_encoding(progress, schema_under(progress.schema.plan, grid, progress.settings))
    announce_resumption(progress)
    return grid, progress


def _federate(
    grid: ClientGrid, strategy: Strategy, progress: Checkpoint, start: SavedModel, folder: RunFolder
) -> dict[str, Any]:
    """Train the global model, let clients adapt it if they are to, and test it."""
    settings, schema = progress.settings, progress.schema
    loop = RoundLoop(grid, strategy, settings, len(schema.features), len(schema.classes))
    if isinstance(base := innermost(strategy), FedGen) and not progress.seconds:
        progress = replace(progress, state=_masked(grid, progress, base.settings, folder))
    while len(progress.seconds) < settings.rounds:
        progress = _advance(grid, loop, strategy, progress, folder)

    start = replace(start, clients=_names(grid))
    model = _ready(loop, settings, replace(start, state=progress.state))
    model = replace(model, personalised=isinstance(strategy, Personalized))
    model.write(folder.model)
    personal = {}
    if isinstance(strategy, Personalized):
        personal["personal"], _ = personalise(grid, strategy, progress, model, folder)
    validation, tested = loop.assess(settings.rounds, model.state, model.threshold)
    folder.add_metrics(progress.record | {"validation": validation})
    kept = None
    if best := better(progress.best, settings.rounds, model.state, model.suppressed, validation):
        is_last = best.round == settings.rounds
        winner = model if is_last else _ready(loop, settings, replace(start, state=best.state))
        winner.write(folder.best)
        kept = summarise_best(best, winner)
    summary = summarise_run(
        settings, model, progress.seconds, validation, tested, grid.members, progress.notices
    )
    return summary | {"best": kept} | personal


def _names(grid: ClientGrid) -> list[str]:
    return sorted(member.name for member in grid.members.values())


def _require_test_rows(grid: ClientGrid, data: DataSettings) -> None:
    if not any(member.may_have("test") for member in grid.members.values()):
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
        print_lines(*brief_lines(report))
    return masked_start(
        settings.model, schema, settings.seed, starting_masks(fedgen, schema, report)
    )


def _ready(loop: RoundLoop, settings: Settings, model: SavedModel) -> SavedModel:
    """With its threshold, which may have to be chosen."""
    goal, positive = settings.threshold, model.schema.positive
    if not isinstance(goal, str) or positive is None:
        return replace(model, threshold=goal if isinstance(goal, float) else None)
    replies = loop.tally_validation(settings.rounds, model.state).replies
    tallies = [tally_in(reply.content) for reply in replies]
    chosen = ClassificationCounts.total(tallies).best_threshold(positive, goal) if tallies else None
    if chosen is None:
        print_lines("Note: the validation rows lack a class, so no threshold was chosen.")
    return replace(model, threshold=chosen)


def _test_in_passing(
    grid: ClientGrid, loop: RoundLoop, number: int, state: ModelState
) -> dict[str, float]:
    """For a plot. Nothing in the run reads it."""
    tallies = counted_tallies(loop.test(number, state), grid.members)
    return {"accuracy": ClassificationCounts.total(tallies.values()).accuracy} if tallies else {}


def _advance(
    grid: ClientGrid, loop: RoundLoop, strategy: Strategy, last: Checkpoint, folder: RunFolder
) -> Checkpoint:
    started, number = time.perf_counter(), len(last.seconds) + 1
    played = loop.play(number, last.state)
    before, model = (
        SavedModel(last.settings.model, last.schema, each) for each in (last.state, played.state)
    )
    if last.record:
        folder.add_metrics(last.record | {"validation": played.validation_before})
    record = {
        "round": number,
        "train": played.train,
        "gates": model.gates,
        "trained": played.trained,
        "left_out": played.left_out,
        "clipped": played.clipped,
    }
    if last.settings.track.test:
        record["test"] = _test_in_passing(grid, loop, number, played.state)
    seconds = [*last.seconds, time.perf_counter() - started]
    progress = replace(
        last,
        state=played.state,
        memory=remember(strategy),
        seconds=seconds,
        record=record,
        members=list(grid.members.values()),
        best=better(last.best, number - 1, last.state, before.suppressed, played.validation_before),
    )
    progress.write(folder.checkpoint)
    console.show_round(number, last.settings.rounds, played, model.suppressed)
    seconds[-1] = time.perf_counter() - started  # now with the checkpoint, as the user waits for it
    return progress
