"""Start a run from an earlier run's model, and compare the two models at its end."""

from typing import Any

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.models.state import CLOSED, OPEN, ModelState
from fedgen_app.server import summary
from fedgen_app.server.federation import RunFederation
from fedgen_app.server.round_loop import RoundLoop, Tested

KEPT_MASKED = "The earlier run masked it, and it stays masked unless fedgen.trust names it."


def continued_masks(run: RunFederation, fresh: Array | None) -> Array | None:
    """Keep each earlier mask, unless the audit or the settings now close or reopen it."""
    assert run.earlier
    assert run.progress.lineage
    earlier, lineage, names = run.earlier.state.masks, run.progress.lineage, run.schema.names
    if earlier is None or run.progress.is_reduced:
        return fresh
    fedgen = run.settings.fedgen
    trusted, _ = run.features.resolve(fedgen.trust, fedgen.drop)
    new, entries = lineage.changes["new_columns"], lineage.masked.items()
    back = [name for name, e in entries if name in new and e["masked"] and not e["named_in"]]
    earlier = np.where(np.isin(names, back), np.float32(CLOSED), earlier)
    is_open_to_change = np.isin(names, [*{*lineage.named, *new} - {*back}])
    is_open_to_change[list(trusted)] = True
    fresh = np.full(len(names), OPEN, np.float32) if fresh is None else fresh
    masks = np.where(is_open_to_change | (fresh == CLOSED), fresh, earlier)
    if audit := run.folder.read_audit():
        for name in np.compress((masks == CLOSED) & (fresh != CLOSED), names).tolist():
            now = audit["features"][name]
            entry = lineage.masked.get(name, now) | {
                k: now[k] for k in ("reference", "near_copies")
            }
            evidence = [*dict.fromkeys([*entry["evidence"], KEPT_MASKED])]
            audit["features"][name] = entry | {"masked": True, "evidence": evidence}
            run.note(f"'{name}': {KEPT_MASKED}")
        for name in lineage.masked.keys() & {*names} - {*lineage.changes["new_columns"]}:
            tokens = [*lineage.masked[name]["tokens"], *audit["features"][name]["tokens"]]
            audit["features"][name]["tokens"] = [*{e["index"]: e for e in tokens}.values()]
        run.write(run.folder.audit.name, audit)
    return masks


def earlier_state(run: RunFederation, fresh: ModelState) -> ModelState:
    """Return the earlier weights under this run's masks, and as uncalibrated as any round's."""
    assert run.earlier
    state = run.earlier.state
    buffers = {name: each for name, each in state.network_arrays.items() if name in state.buffers}
    start = ModelState(state.weights, buffers, continued_masks(run, fresh.masks))
    return start.calibrated(fresh.calibration)


def keeps_earlier_weights(run: RunFederation) -> bool:
    if not run.earlier:
        return False
    ours, theirs = run.delivered.state.network_arrays, run.earlier.state.network_arrays
    return all(np.array_equal(ours[name], theirs[name]) for name in ours)


def compare_with_earlier(run: RunFederation, loop: RoundLoop, tested: Tested) -> dict[str, Any]:
    """Return the summary's `earlier`, with that model's scores on this run's test rows."""
    model, lineage, task = run.earlier, run.progress.lineage, run.schema.task
    assert model
    assert lineage
    before = loop.test(len(run.progress.seconds), model.state, model.threshold)
    parts = summary.scored_sites(run, before)
    same_sites = all(
        getattr(before, key).by_client.keys() == getattr(tested, key).by_client.keys()
        for key in ("alone", "together")
    )
    if not same_sites:
        run.note("Not the same sites tested both models, so their totals are not compared.")
    totals = task.metrics(task.total(parts), parts) if parts and same_sites else {}
    by_site = {name: task.metrics(counts) for name, counts in before.alone.by_client.items()}

    def scores(metrics: dict[str, Any]) -> dict[str, Any]:
        return {f"test_{key}": metrics.get(key) for key in ("rows", *task.metric_names)}

    known = run.schema.plan.earlier or {}
    return {
        "run": lineage.run,
        "weights_sha256": lineage.weights_sha256,
        "kept": keeps_earlier_weights(run),
        "new_sites": [name for name in run.grid.training if name not in known],
        **lineage.changes,
        **scores(totals),
        "clients": {name: scores(metrics) for name, metrics in by_site.items()},
    }
