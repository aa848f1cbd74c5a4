"""An experiment is one run from start to finish, on any Grid and with any strategy."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

from flwr.serverapp import Grid

from fedgen_app.builders.network import initial_state, stacking_for
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.plugins import is_import_path
from fedgen_app.common.progress import Step, show_step
from fedgen_app.config.settings import Settings
from fedgen_app.models.build import find_network
from fedgen_app.report.run_page import write_and_announce, write_report
from fedgen_app.results.checkpoint import Checkpoint, Outcome
from fedgen_app.results.earlier_run import EarlierRun
from fedgen_app.results.folder import RunFolder
from fedgen_app.server import console, summary
from fedgen_app.server.coefficients import coefficient_table
from fedgen_app.server.federation import RunFederation
from fedgen_app.server.importance import feature_importance
from fedgen_app.server.model_training import ModelTraining
from fedgen_app.server.noisy_sums import NoisySums
from fedgen_app.server.outcome import choose_threshold, decide_outcome
from fedgen_app.server.private_run import PrivateRun, begin_privately
from fedgen_app.server.protection import Protection, protection_notices
from fedgen_app.server.reduced_models import train_reduced_models
from fedgen_app.server.request import RunRequest
from fedgen_app.server.resumption import read_checkpoint, reconnect
from fedgen_app.server.schema_agreement import agree_schema, connect
from fedgen_app.server.site_folds import SiteFolds
from fedgen_app.server.subgroups import score_subgroups
from fedgen_app.server.update import compare_with_earlier, keeps_earlier_weights
from fedgen_app.strategies.registry import build_strategy
from fedgen_app.transport.client_grid import ClientGrid


def run_experiment(nodes: Grid, request: RunRequest) -> None:
    with request.claimed(), request.folder.locked():
        _run(nodes, request.settings, request.folder)


def _run(nodes: Grid, settings: Settings, folder: RunFolder) -> None:
    build_strategy(settings)  # the user's code may fail, and should before nodes are waited for
    if is_import_path(settings.model.name):
        find_network(settings.model.name, settings.model.arguments)
    protection = Protection.of(folder)
    progress = read_checkpoint(folder, settings)
    earlier = EarlierRun.of(settings) if settings.from_ and not progress else None
    if progress:
        grid = reconnect(nodes, progress, protection)
    elif settings.privacy.epsilon:
        grid = connect(nodes, settings, protection)
        progress = begin_privately(NoisySums(grid, settings.privacy, protection), settings)
    else:
        grid, progress = _begin(connect(nodes, settings, protection), settings, folder, earlier)
    grid.registry.run_spec = replace(grid.registry.run_spec, stacking=progress.stacking)
    # A round's line waits for its validation, which comes with the next round if there is any.
    folder.truncate_metrics(max(len(progress.seconds) - (not settings.privacy.epsilon), 0))
    run = RunFederation(grid, progress, folder)
    console.announce(progress, run.recipe, grid.clients.values(), folder.path)

    if settings.privacy.epsilon:
        results = PrivateRun(run, NoisySums(grid, settings.privacy, protection)).train_and_test()
    else:
        results = _train_and_test(run)
    run.write(folder.summary.name, results)
    console.show_result(results, progress.schema.task, settings, folder)
    write_and_announce(folder.report, lambda: write_report(folder))


def _train_and_test(run: RunFederation) -> dict[str, Any]:
    progress = run.progress
    main = ModelTraining(run, progress)
    if run.settings.global_strategy:
        if not progress.outcome:
            _train(run, main)
        without_leaks = train_reduced_models(run, _train)
        metrics = _deliver_and_test(run, main) | {"without_leaks": without_leaks}
    else:  # there is no global model, so the strategy gives all the metrics
        progress.outcome = Outcome(0, {}, threshold=choose_threshold(run, main, progress.state))
        metrics = main.finalize(progress.state)
    return summary.describe_run(run) | metrics


def _begin(
    grid: ClientGrid, settings: Settings, folder: RunFolder, earlier: EarlierRun | None
) -> tuple[ClientGrid, Checkpoint]:
    continued = earlier.continuation(grid.training, grid.unseen) if earlier else None
    agreed, data, lineage = agree_schema(grid, settings, continued), settings.data, None
    if not any(client.may_have("test") for client in grid.clients.values()):
        fix = "lower data.window.length" if data.window.length else "raise data.test-share"
        why = ""
        if earlier:
            why, fix = " that the earlier model surely did not train on", "new rows in data.test"
        raise FedGenError(
            f"No client has any {data.noun} to test on{why}. Give data.test-clients, or {fix}."
        )
    if earlier and continued:
        earlier.carried_over(agreed.schema, continued).write(folder.earlier)
        lineage = earlier.lineage(continued.changes(agreed.schema))
    return grid, Checkpoint(
        settings=settings,
        schema=agreed.schema,
        state=initial_state(settings.model, agreed.schema, settings.seed),
        stacking=stacking_for(settings, agreed.schema),
        notices=[*protection_notices(grid, settings), *agreed.notices],
        warnings=agreed.warnings,
        lineage=lineage,
    )


def _train(run: RunFederation, main: ModelTraining) -> None:
    progress, folds = run.progress, SiteFolds(run)
    if not progress.seconds:
        main.prepare()
        progress.start = folds.beside(main.initialize, ModelTraining.initialize)
        console.show_start(progress.start, run.recipe)
    while not _has_finished(run):
        _run_round(run, main, folds)
    decide_outcome(run, main, folds)
    progress.folds = []  # they only measure
    run.checkpoint()


def _has_finished(run: RunFederation) -> bool:
    """Tell whether the limit is reached, or `patience` validated rounds have brought no gain."""
    done, best, patience = len(run.progress.seconds), run.progress.best, run.settings.patience
    stalled = done - 1 - best.round if best else done
    return done >= run.recipe.rounds or bool(patience and stalled >= patience)


def _run_round(run: RunFederation, main: ModelTraining, folds: SiteFolds) -> None:
    progress, task = run.progress, run.schema.task
    started, number = time.perf_counter(), len(progress.seconds) + 1
    step = partial(ModelTraining.run_round, number=number)
    result = folds.beside(partial(step, main), step, may_skip=True)
    model, validation = run.saved_model(progress.latest), result.validation_before.metrics
    if progress.record:
        run.folder.add_metrics(progress.record | {"validation": validation})
    elif progress.start:
        progress.start["validation"] = validation
    progress.record = {
        "round": number,
        "train": result.train,
        "gates": model.gates,
        "trained": result.trained,
        "left_out": result.left_out,
        "clipped": result.clipped,
    }
    if run.settings.track.test:  # for a plot; nothing in the run reads it
        counts = summary.scored_sites(run, main.loop.test(number, model.state, None))
        metrics = task.metrics(task.total(counts)) if counts else {}
        progress.record["test"] = {key: metrics[key] for key in metrics.keys() & {task.score_name}}
    progress.seconds.append(time.perf_counter() - started)
    run.checkpoint()
    console.show_round(number, run.settings, result, model)
    progress.seconds[-1] = time.perf_counter() - started  # the user waits for the checkpoint too


def _deliver_and_test(run: RunFederation, main: ModelTraining) -> dict[str, Any]:
    """Save the global model, let the strategy finish, and only then test the model."""
    progress, model, rounds = run.progress, run.delivered, len(run.progress.seconds)
    assert progress.outcome
    model.write(run.folder.model)
    if progress.record:
        run.folder.add_metrics(progress.record | {"validation": progress.outcome.validation})
    metrics = summary.validation_metrics(run)
    if best := progress.best:
        kept = model
        if best.round != progress.outcome.round:
            kept = run.saved_model(best.state, choose_threshold(run, main, best.state))
        kept.write(run.folder.best)
        metrics["best"] = summary.describe_best(run, best, kept)
    if run.recipe.network == "linear" and progress.start and not keeps_earlier_weights(run):
        metrics["coefficients"] = coefficient_table(run)
    if run.settings.evaluation.importance:
        metrics["importance"] = feature_importance(run)
    from_strategy = main.finalize(model.state)

    show_step(Step("Testing"))
    tested = main.loop.test(rounds, model.state, model.threshold)
    metrics |= summary.test_metrics(run, tested)
    if run.settings.data.subgroups:
        metrics["subgroups"] = score_subgroups(run)
    if run.earlier:
        metrics["earlier"] = compare_with_earlier(run, main.loop, tested)
    sites = [name for name in tested.alone.by_client if name not in run.grid.unseen]
    if run.settings.evaluation.local_models and sites and len(run.grid.training) > 1:
        alone = main.loop.test_local(rounds, model.state, model.threshold, sites)
        metrics["gain_by_site"] = summary.gains(run, metrics["clients"], alone)
    return metrics | from_strategy
