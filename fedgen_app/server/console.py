"""Print a run's messages as plain lines, which suit a terminal, a pipe and Flower's log stream."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fedgen_app.audit.advice import undecided
from fedgen_app.audit.console import advice_lines
from fedgen_app.audit.reasons import LEAK
from fedgen_app.common.formatting import (
    format_score,
    join_limited,
    list_reasons,
    metric_name,
    metric_title,
    pluralize,
    print_lines,
    show_notices,
)
from fedgen_app.common.metrics import metric_of
from fedgen_app.common.progress import Step, show_step
from fedgen_app.config.notes import leak_advice, recipe_notes, reviewer_notes, settings_notes
from fedgen_app.config.recipe import Recipe
from fedgen_app.config.settings import Settings
from fedgen_app.queries.clients import ClientInfo
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.results.scores import UNSEEN_SITES
from fedgen_app.server.round_loop import RoundResult
from fedgen_app.strategies.personal.console import personal_lines
from fedgen_app.tasks.base import Task

_names = partial(join_limited, limit=8)


def announce(
    progress: Checkpoint, recipe: Recipe, clients: Collection[ClientInfo], folder: Path
) -> None:
    settings, schema = progress.settings, progress.schema
    training = [client for client in clients if not client.held_out]
    rows = sum(client.rows.get("train", 0) for client in training)
    data = settings.data
    noun = "row" if data.dataset else data.noun
    source = f"on the {data.dataset} data" if data.dataset else f"to predict '{data.goal}'"
    amount = pluralize(rows, noun)
    if settings.privacy.epsilon:
        amount = f"about {schema.task.training_rows:,} {'people' if data.group else 'rows'}"
    names = dict.fromkeys(filter(None, [settings.global_strategy, settings.strategy]))
    strategies = " and ".join(names)
    print_lines(
        f"Training {recipe.network} with {strategies} {source}, seed {settings.seed}.",
        f"{pluralize(len(training), 'training site')} with {amount}, "
        f"{pluralize(len(clients) - len(training), 'unseen site')}, "
        f"{pluralize(len(schema.features), 'feature')}, {schema.task}.",
    )
    if injected := [shortcut.name for shortcut in settings.data.inject]:
        made_up = _names(injected)
        print_lines(f"Shortcuts injected for this experiment, not in the real data: {made_up}.")
    show_notices(progress.notices)
    print_lines(
        *reviewer_notes(settings, [client.rows for client in training]),
        *settings_notes(settings, bool(schema.steps)),
        *recipe_notes(settings, recipe),
        f"Writing to {folder}",
        "",
    )
    show_step(Step("Preparing the first round"))


def show_start(start: Mapping[str, Any] | None, recipe: Recipe) -> None:
    if not start:
        return
    exchanges = pluralize(start["exchanges"], "exchange")
    if recipe.rounds:
        print_lines(
            f"Round 0: fitted the additive model in {exchanges}, penalty {start['penalty']:g}."
        )
    else:
        print_lines(f"Fitted the regression in {exchanges}.")
        if not start["converged"]:
            print_lines("Note: it has not converged. With this many inputs, set model.penalty.")
    if start["left_out"]:
        print_lines(f"  Left out {list_reasons(start['left_out'])}")


def show_round(number: int, settings: Settings, result: RoundResult, model: SavedModel) -> None:
    score, suppressed = model.schema.task.score_name, model.suppressed
    total, validation = str(settings.rounds), result.validation_before.metrics
    parts = [f"Round {number:>{len(total)}}" + ("" if settings.patience else f"/{total}")]
    if "loss" in result.train:
        parts.append(f"loss {result.train['loss']:.3f}")
    if score in validation:
        parts.append(
            f"previous round's validation {_named(score, validation[score])}, "
            f"loss {validation['loss']:.3f}"
        )
    if suppressed:
        parts.append(f"{len(suppressed)} masked")
    if not result.trained:
        parts.append("the strategy left the model unchanged")
    line, limit = "  ".join(parts), None if settings.patience else settings.rounds
    # The last round stays on the screen, as does one in which something happened.
    if stays := number == limit or result.clipped or result.left_out or not result.trained:
        print_lines(line)
    show_step(Step(line, number, limit, is_logged=not stays))
    if result.clipped:
        print_lines(f"  Clipped the update of {_names(result.clipped)}")
    if result.left_out:
        print_lines(f"  Left out {list_reasons(result.left_out)}")


def _named(key: str, score: float) -> str:
    metric = metric_of(key)
    return (
        f"{metric.format(score):>6}"
        if metric.in_percent
        else f"{metric.name} {metric.format(score)}"
    )


def show_result(
    summary: Mapping[str, Any], task: Task, settings: Settings, folder: RunFolder
) -> None:
    if summary["weights_sha256"]:
        _show_scores(summary, task)
        _show_masks(summary, audited := folder.audited_features())
        if leaks := undecided(audited, LEAK):
            print_lines(*leak_advice(settings, leaks))
    _show_protection(summary["privacy"])
    if "personal" in summary:
        print_lines(
            "", *personal_lines(summary["personal"], task.score_name, task.site_metric_name)
        )
    print_lines(f"Results: {folder.path}")
    show_step(Step("Writing the report"))


def _show_protection(privacy: Mapping[str, Any]) -> None:
    if privacy["epsilon"]:
        print_lines(
            f"Differential privacy for each {privacy['unit']}: epsilon {privacy['epsilon']:.2f} at "
            f"delta {privacy['delta']:g}. The scores above have noise in them.",
            f"Left out under it: {'; '.join(privacy['left_out'])}.",
        )
    if cohorts := privacy["cohorts"]:
        sizes = ", ".join(map(str, sorted({*map(len, cohorts)})))
        print_lines(
            f"Secure aggregation: sums over {pluralize(len(cohorts), 'cohort')} of {sizes} sites."
        )


def _show_scores(summary: Mapping[str, Any], task: Task) -> None:
    metrics = {
        key.removeprefix("test_"): summary[key] for key in summary if key.startswith("test_")
    }
    scope = "at unseen sites"
    if summary["test_scope"] != UNSEEN_SITES:
        scope = "on the training sites' own test rows (no site was held out)"
    print_lines("")
    if (delivered := summary["delivered_round"]) < summary["rounds_completed"]:
        print_lines(f"Delivering round {delivered} of {summary['rounds_completed']}.")
    worst, score = summary["worst_client"], task.score_name
    print_lines(
        f"{metric_title(task.headline_name)} {scope}: {task.format_headline(metrics)}",
        *_without_leaks(summary["without_leaks"], task),
        *_earlier(summary["earlier"], task),
        *task.format_metrics(metrics, summary["threshold"]),
    )
    if worst:
        print_lines(
            f"{'Highest' if metric_of(score).lower_is_better else 'Lowest'} {metric_name(score)}: "
            f"{worst['name']}, {format_score(score, worst[f'test_{score}'])}"
        )
    if expected := summary["expected_at_new_site"]:
        metric = expected["metric"]
        mean, low, high = (format_score(metric, expected[key]) for key in ("score", "low", "high"))
        print_lines(f"Expected at a new site: {metric_name(metric)} {mean}, from {low} to {high}.")
        if (without := summary["without_leaks"]) and (other := without["expected_at_new_site"]):
            lower = format_score(other["metric"], other["score"])
            print_lines(f"  Without {_names(without['features'])}: {lower}.")
    if gains := summary["gain_by_site"]:
        ahead, sites = sum(each["gain"] > 0 for each in gains.values()), len(gains)
        print_lines(f"Better than training alone at {ahead:,} of {pluralize(sites, 'site')}.")
    if summary["untested"]:
        print_lines(f"Could not test {list_reasons(summary['untested'])}")


def _earlier(earlier: Mapping[str, Any] | None, task: Task) -> Iterator[str]:
    if not earlier:
        return
    if (score := earlier[f"test_{task.headline_name}"]) is not None:
        yield f"The earlier model has {format_score(task.headline_name, score)} on the same rows."
    if earlier["kept"]:
        yield "No further training lowered the validation loss, so its weights are kept."


def _without_leaks(without: Mapping[str, Any] | None, task: Task) -> list[str]:
    if not (without and without[f"test_{task.headline_name}"] is not None):
        return []
    metrics = {key.removeprefix("test_"): each for key, each in without.items()}
    title, names = metric_title(task.headline_name), _names(without["features"])
    return [f"{title} without {names}: {task.format_headline(metrics)}"]


def _show_masks(summary: Mapping[str, Any], audited: Mapping[str, Any]) -> None:
    no_masks = "" if summary["gates"] else " (this strategy has no masks)"
    print_lines(f"Masked features: {_names(summary['suppressed']) or 'none'}{no_masks}")
    if summary["gates"] and len(summary["suppressed"]) == len(summary["gates"]):
        print_lines("Every feature is masked, so the model can only guess. Lower fedgen.alpha.")
    elif summary["suppressed"] and not (audited or summary["privacy"]["epsilon"]):
        print_lines("Without the guard, masks close on what the model uses most, shortcut or not.")
    for line in advice_lines(audited):
        print_lines(line)
