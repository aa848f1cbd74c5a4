"""What a run prints. Plain lines, which read the same in a terminal and in Flower's log stream."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgen_app.audit.console import unverified_advice
from fedgen_app.common.formatting import join_limited, pluralize, print_lines, show_notices
from fedgen_app.config.names import GLOBAL_STRATEGIES, MODEL_NAMES, STRATEGY_NAMES
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.build import settle_auto
from fedgen_app.results.scores import UNSEEN_SITES, beside_accuracy
from fedgen_app.server.round_loop import Round
from fedgen_app.strategies.personal.console import few_reviewers, in_words, unused_settings
from fedgen_app.transport.exchange import list_reasons
from fedgen_app.transport.registry import ClientInfo

LIST_LENGTH = 8
GUARDED_KEYS = ("unverified", "trust", "drop", "penalty", "l1", "l1-scope")


def announce(
    settings: Settings,
    members: Collection[ClientInfo],
    schema: Schema,
    notices: list[str],
    folder: Path,
) -> None:
    training = [member for member in members if not member.held_out]
    rows = sum(member.rows.get("train", 0) for member in training)
    network = settle_auto(settings.model.name, len(schema.row_shape))
    data = settings.data
    noun = "row" if data.dataset else data.noun
    source = f"on the {data.dataset} data" if data.dataset else f"to predict '{data.label}'"
    strategies = dict.fromkeys(filter(None, [settings.global_strategy, settings.strategy]))
    print_lines(
        f"Training {network} with {' and '.join(strategies)} {source}, seed {settings.seed}.",
        f"{pluralize(len(training), 'training site')} with {pluralize(rows, noun)}, "
        f"{pluralize(len(members) - len(training), 'unseen site')}, "
        f"{pluralize(len(schema.features), 'feature')}, {len(schema.classes)} classes.",
    )
    if injected := [shortcut.name for shortcut in settings.data.inject]:
        print_lines(
            f"Shortcuts injected for this experiment, not in the real data: {_names(injected)}."
        )
    show_notices(notices)
    print_lines(
        *few_reviewers(settings, training),
        *_notes(settings, bool(schema.steps)),
        f"Writing to {folder}",
        "",
    )


def show_round(number: int, total: int, played: Round, suppressed: Sequence[str]) -> None:
    parts = [f"Round {number:>{len(str(total))}}/{total}"]
    if "loss" in played.train:
        parts.append(f"loss {played.train['loss']:.3f}")
    if "accuracy" in played.validation_before:
        parts.append(f"previous round's validation {played.validation_before['accuracy']:6.1%}")
    if suppressed:
        parts.append(f"{len(suppressed)} masked")
    if not played.trained:
        parts.append("the strategy left the model unchanged")
    print_lines("  ".join(parts))
    if played.clipped:
        print_lines(f"  Clipped the update of {_names(played.clipped)}")
    if played.left_out:
        print_lines(f"  Left out {list_reasons(played.left_out)}")


def show_result(summary: Mapping[str, Any], audited: Mapping[str, Any], folder: Path) -> None:
    if summary["weights_sha256"]:
        _show_global(summary, audited)
    if "personal" in summary:
        print_lines("", *in_words(summary["personal"]))
    print_lines(f"Results: {folder}")


def _show_global(summary: Mapping[str, Any], audited: Mapping[str, Any]) -> None:
    accuracy = f"{summary['test_accuracy']:.1%}"
    if summary["test_scope"] == UNSEEN_SITES:
        clients = summary["clients"].items()
        sites = [f"{name} {each['test_accuracy']:.1%}" for name, each in clients if each["unseen"]]
        print_lines("", f"Accuracy at unseen sites: {accuracy} ({_names(sites)})")
    else:
        print_lines(
            "", f"Accuracy on the training sites' own test rows: {accuracy} (no site was held out)"
        )
    worst = summary["worst_client"]
    print_lines(
        f"{beside_accuracy(summary, 'test_')}. "
        f"Worst site: {worst['name']}, {worst['test_accuracy']:.1%}"
    )
    if summary["threshold"] is not None:
        print_lines(
            f"It predicts '{summary['positive_class']}' "
            f"from a probability of {summary['threshold']:.3g}."
        )
    if summary["untested"]:
        print_lines(f"Could not test {list_reasons(summary['untested'])}")
    no_masks = "" if summary["gates"] else " (this strategy has no masks)"
    print_lines(f"Masked features: {_names(summary['suppressed']) or 'none'}{no_masks}")
    if summary["gates"] and len(summary["suppressed"]) == len(summary["gates"]):
        print_lines("Every feature is masked, so the model can only guess. Lower fedgen.alpha.")
    elif summary["suppressed"] and not audited:
        print_lines(
            "Without the guard, masks close on what the model leans on most, shortcut or not."
        )
    if doubts := unverified_advice(audited):
        print_lines(doubts)


def _notes(settings: Settings, raw_windows: bool) -> Iterator[str]:
    """Settings that are valid, but may not do what the user hopes."""
    yield from unused_settings(settings)
    strategy = settings.global_strategy or settings.strategy
    if settings.strategy_options and strategy in STRATEGY_NAMES:
        yield "Note: strategy-options is unused. It is for a strategy given by import path."
    if strategy not in STRATEGY_NAMES:
        for name, section in settings:
            if name in GLOBAL_STRATEGIES and section != type(section)():
                yield f"Note: the {name} section is unused. This strategy takes strategy-options."
    if settings.model.options and settings.model.name in MODEL_NAMES:
        yield "Note: model.options is unused. It is for a model given by import path."
    if strategy == "local" and settings.track.model_dump(exclude_defaults=True):
        yield "Note: track is unused. It follows a global model, and local has none."
    fedgen = settings.fedgen
    changed = list(fedgen.model_dump(exclude_defaults=True))
    if strategy == "fedgen" and fedgen.guard:
        if idle := [key for key in changed if key not in GUARDED_KEYS]:
            yield f"Note: fedgen.{idle[0]} is unused. It takes effect with fedgen.guard=false."
    elif strategy == "fedgen":
        if "unverified" in changed:
            yield "Note: fedgen.unverified is unused, as without the guard there is no audit."
        if raw_windows:
            yield "Note: over raw windows the paper's rule often masks real signals."
    elif fedgen.drop and strategy in STRATEGY_NAMES:
        yield f"Note: {strategy} has no masks and ignores fedgen.drop. Use data.ignore."


def _names(names: Sequence[str]) -> str:
    return join_limited(names, LIST_LENGTH)
