"""One run from start to finish, on any Grid."""

import time
from dataclasses import replace

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedgen_app.config.run_config import RunRequest
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.statistics import SiteStatistics
from fedgen_app.errors import FedGenError
from fedgen_app.models.build import find_network
from fedgen_app.network import initial_state
from fedgen_app.results import console
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.results.summary import summarise_run
from fedgen_app.strategies.exchange import exchange, list_reasons
from fedgen_app.strategies.loop import RoundLoop
from fedgen_app.strategies.memory import recall, remember
from fedgen_app.strategies.registry import build_strategy
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.contents import CONFIG, DESCRIBE
from fedgen_app.transport.jobs import Briefing
from fedgen_app.transport.roster import gather_roster


def run_experiment(nodes: Grid, request: RunRequest) -> None:
    settings, folder = request.settings, request.folder
    strategy = build_strategy(settings)
    find_network(settings.model.name, settings.model.arguments)  # fail before waiting for nodes
    grid, schema = _connect(nodes, settings)
    progress = _starting_point(request, schema, strategy)
    console.announce(settings, grid.members.values(), schema, folder.path)

    loop = RoundLoop(grid, strategy, settings, len(schema.features))
    try:
        while len(progress.seconds) < settings.rounds:
            progress = _advance(loop, strategy, progress, folder)
    except FedGenError:
        if not request.resume:
            folder.release_if_untrained()
        raise

    model = SavedModel(settings.model, schema, progress.state)
    model.write(folder.model)
    validation, tested = loop.assess(settings.rounds, progress.state)
    folder.add_metrics(progress.record | {"validation": validation})
    summary = summarise_run(settings, model, progress.seconds, validation, tested, grid.members)
    folder.write_summary(summary)
    console.show_result(summary, folder.path)


def _connect(nodes: Grid, settings: Settings) -> tuple[ClientGrid, Schema]:
    """Find the clients, and agree an encoding from the training sites' statistics."""
    briefing = Briefing(settings.model_dump_json())
    roster = gather_roster(nodes, briefing, settings.federation.connect_timeout)
    grid = ClientGrid(nodes, roster, briefing)
    training = [node for node, member in grid.members.items() if not member.held_out]
    queries = [Message(RecordDict(), node, DESCRIBE) for node in training]
    [answers] = exchange(grid, settings.federation.round_timeout, queries)
    if answers.left_out:
        raise FedGenError(
            f"Not every site could describe its data. {list_reasons(answers.left_out)}"
        )
    texts = [str(reply.content.config_records[CONFIG]["json"]) for reply in answers.replies]
    statistics = [SiteStatistics.model_validate_json(text) for text in texts]
    schema = Schema.agree(statistics, settings.model.raw_windows)
    grid.briefing = replace(briefing, schema=schema.model_dump_json())
    return grid, schema


def _starting_point(request: RunRequest, schema: Schema, strategy: Strategy) -> Checkpoint:
    settings, folder = request.settings, request.folder
    initial = initial_state(settings.model, schema, settings.seed)
    if request.resume and folder.checkpoint.exists():
        progress = Checkpoint.read(folder.checkpoint)
        if progress.settings != settings:
            raise FedGenError(
                f"{folder.config} has changed since the run began. Undo that, or start a new run."
            )
        if initial.shapes != progress.state.shapes:
            raise FedGenError(
                f"The model {settings.model.name} has changed shape since the run began. "
                "Undo that, or start a new run."
            )
        recall(strategy, progress.memory)
        console.say(f"Resuming after round {len(progress.seconds)}.")
        if progress.memory.unsaved:
            console.say(f"The strategy starts afresh with: {', '.join(progress.memory.unsaved)}.")
    else:
        progress = Checkpoint(settings, schema, initial, remember(strategy), seconds=[], record={})
    if request.resume:
        folder.keep_metrics(max(len(progress.seconds) - 1, 0))
    else:
        folder.claim(settings)
    return progress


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
