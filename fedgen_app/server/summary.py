"""A finished run in a few figures: the contents of `summary.json`."""

from collections.abc import Mapping
from statistics import median
from typing import Any

from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.config.settings import Settings
from fedgen_app.queries.records import tally_in
from fedgen_app.results.best import Best
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.results.scores import HEADLINES, OWN_TEST_ROWS, UNSEEN_SITES, figures
from fedgen_app.tasks.class_counts import ClassificationCounts
from fedgen_app.transport.exchange import Replies, list_reasons
from fedgen_app.transport.registry import ClientInfo


def summarise_run(
    settings: Settings,
    model: SavedModel,
    seconds: list[float],
    validation: Mapping[str, Any],
    tested: Replies,
    members: Mapping[int, ClientInfo],
    notices: list[str],
) -> dict[str, Any]:
    clients, counted, schema = {}, counted_tallies(tested, members), model.schema
    for reply in tested.replies:
        member = members[reply.metadata.src_node_id]
        tally = counted.get(member.name) or tally_in(reply.content)
        clients[member.name] = {
            "unseen": member.held_out,
            "test_rows": int(tally.actual.sum()),
            **{f"test_{name}": getattr(tally, name) for name in HEADLINES},
        }
    if not counted:
        raise (ResumableError if tested.missing else FedGenError)(
            f"The model is saved, but it could not be tested. {list_reasons(tested.left_out)}"
        )
    worst = min(counted, key=lambda name: counted[name].accuracy)
    pooled = figures(ClassificationCounts.total(counted.values()), schema.classes)
    return _describe(settings, model, seconds, members, notices) | {
        **{f"test_{name}": value for name, value in pooled.items()},
        "worst_client": {"name": worst, "test_accuracy": counted[worst].accuracy},
        "validation_accuracy": validation.get("accuracy"),
        "weights_sha256": model.sha256,
        "clients": clients,
        "untested": tested.left_out,
    }


def counted_tallies(
    tested: Replies, members: Mapping[int, ClientInfo]
) -> dict[str, ClassificationCounts]:
    """Those of the unseen sites, or where there is none, of the training sites' test rows."""
    any_unseen = any(member.held_out for member in members.values())
    return {
        member.name: tally_in(reply.content)
        for reply in tested.replies
        if (member := members[reply.metadata.src_node_id]).held_out == any_unseen
    }


def summarise_best(best: Best, model: SavedModel) -> dict[str, Any]:
    return {
        "round": best.round,
        "validation_accuracy": best.accuracy,
        "weights_sha256": model.sha256,
    }


def summarise_local(
    settings: Settings,
    start: SavedModel,
    seconds: list[float],
    personal: Mapping[str, Any],
    members: Mapping[int, ClientInfo],
    notices: list[str],
) -> dict[str, Any]:
    """There is no global model, so the clients' own give the one figure that runs are ranked by."""
    summary = _describe(settings, start, seconds, members, notices)
    place = "unseen" if summary["test_scope"] == UNSEEN_SITES else "own"
    return summary | {"test_accuracy": personal[place], "personal": personal}


def _describe(
    settings: Settings,
    model: SavedModel,
    seconds: list[float],
    members: Mapping[int, ClientInfo],
    notices: list[str],
) -> dict[str, Any]:
    """Every key, with no figure of a global model filled in."""
    schema, any_unseen = model.schema, any(member.held_out for member in members.values())
    return {
        "strategy": settings.strategy,
        "seed": settings.seed,
        **{f"test_{name}": None for name in ("rows", *HEADLINES, "by_class")},
        "worst_client": None,
        "test_scope": UNSEEN_SITES if any_unseen else OWN_TEST_ROWS,
        "validation_accuracy": None,
        "classes": schema.classes,
        "positive_class": None if schema.positive is None else schema.classes[schema.positive],
        "threshold": model.threshold,
        "features": schema.names,
        "columns_left_out": schema.plan.left_out,
        "notices": notices,
        "suppressed": model.suppressed,
        "injected": [shortcut.name for shortcut in settings.data.inject],
        "gates": model.gates,
        "rounds_completed": len(seconds),
        "seconds_per_round": median(seconds[1:] or seconds),
        "weights_sha256": None,
        "best": None,
        "clients": {},
        "untested": {},
    }
