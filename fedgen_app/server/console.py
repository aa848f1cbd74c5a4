"""A run prints plain lines, which read the same in a terminal and in Flower's log stream."""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fedgen_app.audit.console import unverified_advice
from fedgen_app.common.formatting import (
    join_limited,
    list_reasons,
    pluralize,
    print_lines,
    show_notices,
)
from fedgen_app.config.notes import reviewer_notes, settings_notes
from fedgen_app.models.build import resolve_auto
from fedgen_app.queries.clients import ClientInfo
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.results.scores import UNSEEN_SITES
from fedgen_app.server.round_loop import RoundResult
from fedgen_app.strategies.personal.console import personal_lines
from fedgen_app.tasks.base import Task

_names = partial(join_limited, limit=8)


def announce(progress: Checkpoint, clients: Collection[ClientInfo], folder: Path) -> None:
    settings, schema = progress.settings, progress.schema
    training = [client for client in clients if not client.held_out]
    rows = sum(client.rows.get("train", 0) for client in training)
    network = resolve_auto(settings.model.name, len(schema.row_shape))
    data = settings.data
    noun = "row" if data.dataset else data.noun
    source = f"on the {data.dataset} data" if data.dataset else f"to predict '{data.label}'"
    strategies = dict.fromkeys(filter(None, [settings.global_strategy, settings.strategy]))
    print_lines(
        f"Training {network} with {' and '.join(strategies)} {source}, seed {settings.seed}.",
        f"{pluralize(len(training), 'training site')} with {pluralize(rows, noun)}, "
        f"{pluralize(len(clients) - len(training), 'unseen site')}, "
        f"{pluralize(len(schema.features), 'feature')}, {schema.task}.",
    )
    if injected := [shortcut.name for shortcut in settings.data.inject]:
        names = _names(injected)
        print_lines(f"Shortcuts injected for this experiment, not in the real data: {names}.")
    show_notices(progress.notices)
    print_lines(
        *reviewer_notes(settings, [client.rows for client in training]),
        *settings_notes(settings, bool(schema.steps)),
        f"Writing to {folder}",
        "",
    )


def show_round(number: int, total: int, result: RoundResult, model: SavedModel) -> None:
    score, suppressed = model.schema.task.score_name, model.suppressed
    parts = [f"Round {number:>{len(str(total))}}/{total}"]
    if "loss" in result.train:
        parts.append(f"loss {result.train['loss']:.3f}")
    if score in result.validation_before:
        parts.append(f"previous round's validation {result.validation_before[score]:6.1%}")
    if suppressed:
        parts.append(f"{len(suppressed)} masked")
    if not result.trained:
        parts.append("the strategy left the model unchanged")
    print_lines("  ".join(parts))
    if result.clipped:
        print_lines(f"  Clipped the update of {_names(result.clipped)}")
    if result.left_out:
        print_lines(f"  Left out {list_reasons(result.left_out)}")


def show_result(summary: Mapping[str, Any], task: Task, folder: RunFolder) -> None:
    if summary["weights_sha256"]:
        _show_scores(summary, task)
        _show_masks(summary, folder.read_audit().get("features", {}))
    if "personal" in summary:
        print_lines("", *personal_lines(summary["personal"], task.score_name))
    print_lines(f"Results: {folder.path}")


def _show_scores(summary: Mapping[str, Any], task: Task) -> None:
    key, worst = f"test_{task.score_name}", summary["worst_client"]
    title, score = task.score_name.capitalize(), f"{summary[key]:.1%}"
    if summary["test_scope"] == UNSEEN_SITES:
        clients = summary["clients"].items()
        sites = [f"{name} {each[key]:.1%}" for name, each in clients if each["unseen"]]
        headline = f"at unseen sites: {score} ({_names(sites)})"
    else:
        headline = f"on the training sites' own test rows: {score} (no site was held out)"
    metrics = {name: summary[f"test_{name}"] for name in task.metric_names}
    others, *rest = task.format_metrics(metrics, summary["threshold"])
    worst_site = f"Worst site: {worst['name']}, {worst[key]:.1%}"
    print_lines("", f"{title} {headline}", f"{others}. {worst_site}", *rest)
    if summary["untested"]:
        print_lines(f"Could not test {list_reasons(summary['untested'])}")


def _show_masks(summary: Mapping[str, Any], audited: Mapping[str, Any]) -> None:
    no_masks = "" if summary["gates"] else " (this strategy has no masks)"
    print_lines(f"Masked features: {_names(summary['suppressed']) or 'none'}{no_masks}")
    if summary["gates"] and len(summary["suppressed"]) == len(summary["gates"]):
        print_lines("Every feature is masked, so the model can only guess. Lower fedgen.alpha.")
    elif summary["suppressed"] and not audited:
        print_lines("Without the guard, masks close on what the model uses most, shortcut or not.")
    if advice := unverified_advice(audited):
        print_lines(advice)
