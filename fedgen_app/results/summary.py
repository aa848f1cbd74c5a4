"""A finished run in a few figures: the contents of `summary.json`."""

from collections.abc import Mapping
from statistics import median
from typing import Any, cast

from fedgen_app.config.settings import Settings
from fedgen_app.errors import FedGenError
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.strategies.averaging import average_metrics
from fedgen_app.strategies.exchange import Answers, list_reasons
from fedgen_app.transport.contents import METRICS, ROW_COUNT
from fedgen_app.transport.roster import Member

UNSEEN_SITES, OWN_TEST_ROWS = "unseen-sites", "own-test-rows"


def summarise_run(
    settings: Settings,
    model: SavedModel,
    seconds: list[float],
    validation: Mapping[str, Any],
    tested: Answers,
    members: Mapping[int, Member],
) -> dict[str, Any]:
    any_unseen = any(member.held_out for member in members.values())
    clients, counted = {}, []
    for reply in tested.replies:
        member, metrics = members[reply.metadata.src_node_id], reply.content.metric_records[METRICS]
        clients[member.name] = {
            "unseen": member.held_out,
            "test_rows": metrics[ROW_COUNT],
            "test_accuracy": metrics["accuracy"],
        }
        if member.held_out == any_unseen:
            counted.append(reply)
    if not counted:
        reasons = (
            list_reasons(tested.left_out) or "No client has a test row: lower data.window.length."
        )
        raise FedGenError(f"The model is saved, but it could not be tested. {reasons}")
    return {
        "strategy": settings.strategy,
        "seed": settings.seed,
        "test_accuracy": cast(float, average_metrics(counted)["accuracy"]),
        "test_scope": UNSEEN_SITES if any_unseen else OWN_TEST_ROWS,
        "validation_accuracy": validation.get("accuracy"),
        "suppressed": model.suppressed,
        "injected": [shortcut.name for shortcut in settings.data.inject],
        "gates": model.gates,
        "rounds_completed": len(seconds),
        "seconds_per_round": median(seconds[1:] or seconds),
        "weights_sha256": model.sha256,
        "clients": clients,
        "untested": tested.left_out,
    }
