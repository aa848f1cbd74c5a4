"""Build the contents of `summary.json`. docs/results.md describes each key."""

from statistics import median
from typing import Any

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.common.formatting import list_reasons
from fedgen_app.results.scores import OWN_TEST_ROWS, UNSEEN_SITES
from fedgen_app.server.federation import RunFederation
from fedgen_app.transport.exchange import Replies


def describe_run(run: RunFederation) -> dict[str, Any]:
    """Return every key, with no metric of a global model filled in."""
    settings, progress, task, model = run.settings, run.progress, run.schema.task, run.delivered
    audited = run.folder.read_audit().get("features", {})
    return {
        "strategy": settings.strategy,
        "seed": settings.seed,
        "task": task.name,
        **{f"test_{name}": None for name in ("rows", *task.metric_names)},
        **task.summary(),
        "worst_client": None,
        "test_scope": UNSEEN_SITES if run.grid.unseen else OWN_TEST_ROWS,
        f"validation_{task.score_name}": None,
        "threshold": model.threshold,
        "features": run.schema.names,
        "columns_left_out": run.schema.plan.left_out_reasons,
        "notices": progress.notices,
        "warnings": progress.warnings,
        "suppressed": model.suppressed,
        "injected": [shortcut.name for shortcut in settings.data.inject],
        "gates": model.gates,
        "verdicts": {name: each["verdict"] for name, each in audited.items()},
        "rounds_completed": len(progress.seconds),
        "seconds_per_round": median(progress.seconds[1:] or progress.seconds or [0]),
        "stacking": progress.stacking,
        "weights_sha256": None,
        "best": None,
        "clients": {},
        "untested": {},
    }


def scored_sites(run: RunFederation, tested: Replies[Arrays]) -> dict[str, Arrays]:
    """Return the counts of the unseen sites or, if there is none, of all sites' test rows."""
    unseen = run.grid.unseen
    return {name: each for name, each in tested.by_client.items() if name in unseen or not unseen}


def test_metrics(run: RunFederation, tested: Replies[Arrays]) -> dict[str, Any]:
    if not (scored := scored_sites(run, tested)):
        raise (ResumableError if tested.missing else FedGenError)(
            f"The model is saved, but it could not be tested. {list_reasons(tested.left_out)}"
        )
    task, unseen, clients = run.schema.task, run.grid.unseen, {}
    for name, counts in tested.by_client.items():
        metrics = task.metrics(counts)
        own = {f"test_{key}": metrics[key] for key in ("rows", *task.metric_names)}
        clients[name] = {"unseen": name in unseen, **own}
    score = f"test_{task.score_name}"
    worst = min(scored, key=lambda name: clients[name][score])
    return {
        **{f"test_{key}": each for key, each in task.metrics(task.total(scored.values())).items()},
        "worst_client": {"name": worst, score: clients[worst][score]},
        "weights_sha256": run.delivered.sha256,
        "clients": clients,
        "untested": tested.left_out,
    }
