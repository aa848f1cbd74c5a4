"""Build the contents of `summary.json`. docs/results.md describes each key."""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.common.formatting import join_limited, list_reasons
from fedgen_app.common.metrics import metric_of, seconds_per_round
from fedgen_app.results.best import Best
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.results.scores import OWN_TEST_ROWS, UNSEEN_SITES
from fedgen_app.server.federation import RunFederation
from fedgen_app.server.protection import describe_protection
from fedgen_app.server.round_loop import Tested
from fedgen_app.server.training_data import describe_data
from fedgen_app.transport.exchange import Replies


def describe_run(run: RunFederation) -> dict[str, Any]:
    """Return every key, with no metric of a global model filled in."""
    settings, progress, task, model = run.settings, run.progress, run.schema.task, run.delivered
    audited = run.folder.audited_features()
    calibration = model.state.calibration
    return {
        "strategy": settings.strategy,
        "seed": settings.seed,
        "task": task.name,
        "model": run.recipe.network,
        **{f"test_{name}": None for name in ("rows", *task.metric_names)},
        **task.summary(),
        "test_sites": None,
        "worst_client": None,
        "test_scope": UNSEEN_SITES if run.grid.unseen else OWN_TEST_ROWS,
        f"validation_{task.score_name}": None,
        "threshold": model.threshold,
        "features": run.schema.names,
        "data": describe_data(run),
        "columns_left_out": run.schema.plan.left_out_reasons,
        "notices": progress.notices,
        "warnings": progress.warnings,
        "suppressed": model.suppressed,
        "injected": [shortcut.name for shortcut in settings.data.inject],
        "gates": model.gates,
        "verdicts": {name: each["verdict"] for name, each in audited.items()},
        "rounds_completed": len(progress.seconds),
        "deliver": settings.deliver,
        "delivered_round": None,
        "start": progress.start,
        "calibration": None
        if calibration is None
        else dict(zip(("scale", "shift"), calibration.tolist(), strict=True)),
        "calibrated_on": progress.outcome and progress.outcome.calibrated_on,
        "season": run.schema.plan.season or None,
        "expected_at_new_site": progress.outcome and progress.outcome.expected,
        "without_leaks": None,
        "gain_by_site": None,
        "coefficients": None,
        "importance": None,
        "subgroups": None,
        "earlier": None,
        "seconds_per_round": seconds_per_round(progress.seconds),
        "stacking": progress.stacking,
        "weights_sha256": None,
        "best": None,
        "clients": {},
        "untested": {},
        "privacy": describe_protection(run.grid, settings),
        "software": _versions(),
    }


def _versions() -> dict[str, str]:
    """Return the server's versions. Under `flwr run`, fedgen itself may not be installed."""
    versions = {}
    for name in ("fedgen", "flwr", "torch"):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def validation_metrics(run: RunFederation) -> dict[str, Any]:
    """Return the delivered round, and its validation score before any recalibration."""
    progress, score = run.progress, run.score_name
    outcome = progress.outcome
    assert outcome
    by_round = {0: (progress.start or {}).get("validation", {}).get(score)}
    by_round |= {progress.best.round: progress.best.score} if progress.best else {}
    if not (progress.lineage and progress.best and progress.best.round == outcome.round):
        by_round[len(progress.seconds)] = outcome.validation.get(score)
    return {"delivered_round": outcome.round, f"validation_{score}": by_round[outcome.round]}


def describe_best(run: RunFederation, best: Best, model: SavedModel) -> dict[str, Any]:
    scores = {f"validation_{run.score_name}": best.score, "validation_loss": best.loss}
    return {"round": best.round, **scores, "weights_sha256": model.sha256}


def gains(run: RunFederation, clients: dict[str, Any], alone: Replies[Arrays]) -> dict[str, Any]:
    """Set each training site's test scores beside those of the model that it trained alone."""
    task, found = run.schema.task, {}
    if alone.errors.keys() - alone.withheld:
        run.note(f"Not every site could train alone. {list_reasons(alone.left_out)}")
    for name, counts in alone.by_client.items():
        local, headline = task.metrics(counts), task.site_metric_name
        metric = task.score_name if local[headline] is None else headline
        scores = {"federated": clients[name][f"test_{metric}"], "local": local[metric]}
        gain = metric_of(metric).merit(scores["federated"] - scores["local"])
        found[name] = {"metric": metric, "rows": local["rows"], **scores, "gain": gain}
    return found


def scored_sites(run: RunFederation, tested: Tested) -> list[Arrays]:
    """Return the counts of the unseen sites or, if there is none, of all sites' test rows."""
    unseen, alone = run.grid.unseen, tested.alone.by_client
    shown = [each for name, each in alone.items() if name in unseen or not unseen]
    return [*shown, *tested.together.totals.values()]


def test_metrics(run: RunFederation, tested: Tested) -> dict[str, Any]:
    untested = tested.alone.left_out | tested.together.left_out
    if not (scored := scored_sites(run, tested)):
        raise (
            ResumableError if tested.alone.may_pass or tested.together.may_pass else FedGenError
        )(f"The model is saved, but it could not be tested. {list_reasons(untested)}")
    if pooled := list(tested.together.by_client):
        run.note(
            f"The test rows of {join_limited(pooled, 4)} count only in the total, as they are too "
            "few (min-cell) or their sites release no scores."
        )
    untested = {name: why for name, why in untested.items() if name not in pooled}
    total = run.schema.task.total(scored)
    sites = len(scored) - len(tested.together.totals) + len(pooled)
    return describe_test(run, total, scored, tested.alone.by_client, untested, sites)


def describe_test(
    run: RunFederation,
    total: Arrays,
    parts: list[Arrays],
    by_site: dict[str, Arrays],
    untested: dict[str, str],
    sites: int,
) -> dict[str, Any]:
    """Return the headline's metrics from the `total` of the `parts`, and each site's own."""
    task, unseen, clients = run.schema.task, run.grid.unseen, {}
    for name, counts in by_site.items():
        metrics = task.metrics(counts)
        own = {f"test_{key}": metrics[key] for key in ("rows", *task.metric_names)}
        clients[name] = {"unseen": name in unseen, **own}
    score = f"test_{task.score_name}"
    ranked = [name for name in clients if name in unseen or not unseen]
    merit = metric_of(task.score_name).merit
    worst = min(ranked, key=lambda name: merit(clients[name][score]), default=None)
    together = task.metrics(total, parts)
    return {
        **{f"test_{key}": each for key, each in together.items()},
        "test_sites": sites,
        "worst_client": worst and {"name": worst, score: clients[worst][score]},
        "weights_sha256": run.delivered.sha256,
        "clients": clients,
        "untested": untested,
    }
