"""An experiment is one run from start to finish, on any Grid and with any strategy."""

import time
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from flwr.serverapp import Grid

from fedgen_app.builders.network import initial_state, stacking_for
from fedgen_app.common.errors import FedGenError, wrap_errors
from fedgen_app.common.formatting import print_lines
from fedgen_app.config.settings import Settings
from fedgen_app.models.build import find_network
from fedgen_app.models.state import ModelState
from fedgen_app.report.run_page import write_and_announce, write_report
from fedgen_app.results.best import update_best
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.server import console, summary
from fedgen_app.server.federation import RunFederation
from fedgen_app.server.request import RunRequest
from fedgen_app.server.resumption import read_checkpoint, reconnect
from fedgen_app.server.round_loop import RoundLoop
from fedgen_app.server.schema_agreement import agree_schema, connect
from fedgen_app.strategies.lifecycle import hooks_of
from fedgen_app.strategies.registry import build_strategy
from fedgen_app.transport.client_grid import ClientGrid


def run_experiment(nodes: Grid, request: RunRequest) -> None:
    with request.claimed(), request.folder.locked():
        _run(nodes, request.settings, request.folder)


def _run(nodes: Grid, settings: Settings, folder: RunFolder) -> None:
    strategy = build_strategy(settings)
    hooks = hooks_of(strategy)
    find_network(settings.model.name, settings.model.arguments)  # fail before waiting for nodes
    if progress := read_checkpoint(folder, settings):
        with _calling(settings, "load_state_dict"):
            hooks.load_state_dict(progress.strategy.decode())
        grid = reconnect(nodes, progress)
    else:
        grid, progress = _begin(nodes, settings)
    grid.registry.run_spec = replace(grid.registry.run_spec, stacking=progress.stacking)
    folder.truncate_metrics(max(len(progress.seconds) - 1, 0))
    console.announce(progress, grid.clients.values(), folder.path)

    run = RunFederation(grid, hooks, progress, folder)
    loop = RoundLoop(grid, strategy, settings, progress.schema.task, len(run.features.names))
    if settings.global_strategy:
        metrics = _train_and_test(run, loop)
    else:  # there is no global model, so the strategy gives all the metrics
        run.threshold = _threshold(run, loop, progress.state)
        with _calling(settings, "finalize"):
            metrics = hooks.finalize(run, progress.state)
    results = summary.describe_run(run) | metrics
    run.write(folder.summary.name, results)
    console.show_result(results, progress.schema.task, folder)
    write_and_announce(folder.report, lambda: write_report(folder))


def _calling(settings: Settings, hook: str) -> AbstractContextManager[None]:
    return wrap_errors(f"The strategy {settings.strategy} failed in {hook}")


def _begin(nodes: Grid, settings: Settings) -> tuple[ClientGrid, Checkpoint]:
    grid, data = connect(nodes, settings), settings.data
    agreed = agree_schema(grid, settings)
    if not any(client.may_have("test") for client in grid.clients.values()):
        fix = "lower data.window.length" if data.window.length else "raise data.test-share"
        raise FedGenError(
            f"No client has a {data.noun} to test on. Give data.test-clients, or {fix}."
        )
    state = initial_state(settings.model, agreed.schema, settings.seed)
    stacking = stacking_for(settings, agreed.schema)
    return grid, Checkpoint(
        settings, agreed.schema, state, stacking, agreed.notices, agreed.warnings
    )


def _train_and_test(run: RunFederation, loop: RoundLoop) -> dict[str, Any]:
    """Train and save the global model, let the strategy finish, and only then test the model."""
    progress, folder, rounds, task = run.progress, run.folder, run.settings.rounds, run.schema.task
    if not progress.seconds:
        with _calling(run.settings, "initialize"):
            progress.state = run.hooks.initialize(run, progress.state)
    while len(progress.seconds) < rounds:
        _run_round(run, loop)
    run.threshold = _threshold(run, loop, progress.state)
    model = run.delivered
    model.write(folder.model)
    with _calling(run.settings, "finalize"):
        from_strategy = run.hooks.finalize(run, model.state)

    validation, tested = loop.evaluate_final(rounds, model.state, model.threshold)
    folder.add_metrics(progress.record | {"validation": validation})
    key = f"validation_{task.score_name}"
    metrics: dict[str, Any] = {key: validation.get(task.score_name)}
    if best := update_best(progress.best, rounds, model, validation):
        if best.round < rounds:
            model = run.saved_model(best.state, _threshold(run, loop, best.state))
        model.write(folder.best)
        metrics["best"] = {"round": best.round, key: best.score, "weights_sha256": model.sha256}
    return metrics | summary.test_metrics(run, tested) | from_strategy


def _run_round(run: RunFederation, loop: RoundLoop) -> None:
    progress, task = run.progress, run.schema.task
    started, number = time.perf_counter(), len(progress.seconds) + 1
    result = loop.run_round(number, progress.state)
    before = SavedModel(run.settings.model, run.schema, progress.state)
    model = replace(before, state=result.state)
    if progress.record:
        run.folder.add_metrics(progress.record | {"validation": result.validation_before})
    progress.record = {
        "round": number,
        "train": result.train,
        "gates": model.gates,
        "trained": result.trained,
        "left_out": result.left_out,
        "clipped": result.clipped,
    }
    if run.settings.track.test:  # for a plot; nothing in the run reads it
        counts = summary.scored_sites(run, loop.test(number, result.state)).values()
        metrics = task.metrics(task.total(counts)) if counts else {}
        progress.record["test"] = {key: metrics[key] for key in metrics.keys() & {task.score_name}}
    progress.state = result.state
    progress.best = update_best(progress.best, number - 1, before, result.validation_before)
    progress.seconds.append(time.perf_counter() - started)
    run.checkpoint()
    console.show_round(number, run.settings.rounds, result, model)
    progress.seconds[-1] = time.perf_counter() - started  # the user waits for the checkpoint too


def _threshold(run: RunFederation, loop: RoundLoop, state: ModelState) -> float | None:
    """Return the decision threshold, tuned on validation rows if the settings name a metric."""
    if not isinstance(metric := run.settings.threshold, str):
        return metric
    task, counts = run.schema.task, loop.count_validation(run.settings.rounds, state)
    threshold = task.tune_threshold(task.total(counts), metric) if counts else None
    if threshold is None:
        print_lines("Note: the validation rows lack a class, so no threshold was chosen.")
    return threshold
