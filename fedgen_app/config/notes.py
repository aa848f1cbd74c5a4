"""Write notes on settings that are valid, but may not do what the user intends."""

from collections.abc import Iterator, Sequence

from fedgen_app.common.formatting import join_limited
from fedgen_app.config import names
from fedgen_app.config.recipe import FITTED_NETWORKS, Recipe, start_risk
from fedgen_app.config.settings import Settings
from fedgen_app.config.yaml_text import format_inline

NAMES_SHOWN = 3
GUARDED_KEYS = ("unverified", "trust", "drop", "penalty", "l1", "l1-scope")
METHOD_KEYS = {
    "finetune": ["finetune.layers"],
    "ditto": ["ditto.lambda"],
    "local": ["personal.metric"],
}


def unused_notes(settings: Settings) -> Iterator[str]:
    strategy, method = settings.strategy, settings.adaptation
    used = [f"{strategy}.", *METHOD_KEYS.get(method, [])]
    used += ["personal."] if strategy in names.ADAPTING_STRATEGIES else []
    unused = [
        name
        for section in ("personal", *names.ADAPTING_STRATEGIES)
        for key in getattr(settings, section).model_dump(exclude_defaults=True)
        if not (name := f"{section}.{key}").startswith(tuple(used))
    ]
    if unused:
        variant = f"lgfl with lgfl.method {method}" if strategy == "lgfl" else strategy
        yield f"Note: the strategy {variant} does not use {join_limited(unused, NAMES_SHOWN)}."


def reviewer_notes(settings: Settings, training: Sequence[dict[str, int]]) -> Iterator[str]:
    """Warn before training if too few sites have enough validation rows to review."""
    minimum, wanted = settings.lgfl.min_rows, settings.lgfl.reviewer_count
    eligible = sum(rows.get("validation", minimum) >= minimum for rows in training)
    if settings.strategy == "lgfl" and eligible < len(training) and eligible <= wanted:
        yield (
            f"Note: {eligible} of {len(training)} sites have the {minimum} validation rows that a "
            "reviewer needs. Raise data.validation-share, or lower lgfl.min-rows."
        )


def recipe_notes(settings: Settings, recipe: Recipe) -> Iterator[str]:
    is_unasked = settings.training.exact_start is None
    if recipe.network in FITTED_NETWORKS and is_unasked and (risk := start_risk(settings)):
        yield (
            f"Note: {recipe.network} trains by rounds alone, since its exact fit would bypass "
            f"{risk}. training.exact-start=true allows it."
        )
    if settings.model.penalty and not recipe.exact_start:
        yield "Note: model.penalty is unused. It is for the exact fit of wide-deep or linear."


def settings_notes(settings: Settings, raw_windows: bool) -> Iterator[str]:
    yield from unused_notes(settings)
    strategy = settings.global_strategy or settings.strategy
    if settings.strategy_options and strategy in names.STRATEGY_NAMES:
        yield "Note: strategy-options is unused. It is for a strategy given by import path."
    if strategy not in names.STRATEGY_NAMES:
        for name, section in settings:
            if name in names.GLOBAL_STRATEGIES and section != type(section)():
                yield f"Note: the {name} section is unused. This strategy takes strategy-options."
    if settings.model.options and settings.model.name in names.MODEL_NAMES:
        yield "Note: model.options is unused. It is for a model given by import path."
    if strategy == "local" and settings.track.model_dump(exclude_defaults=True):
        yield "Note: track is unused. It follows a global model, and local has none."
    if strategy == "local" and settings.data.subgroups:
        yield "Note: data.subgroups is unused. It scores a global model, and local has none."
    fedgen = settings.fedgen
    changed = list(fedgen.model_dump(exclude_defaults=True))
    if strategy == "fedgen" and fedgen.guard:
        if unused := [key for key in changed if key not in GUARDED_KEYS]:
            yield f"Note: fedgen.{unused[0]} is unused. It takes effect with fedgen.guard=false."
    elif strategy == "fedgen":
        if "unverified" in changed:
            yield "Note: fedgen.unverified is unused, as without the guard there is no audit."
        if raw_windows:
            yield "Note: over raw windows the paper's rule often masks real signals."
    elif fedgen.drop and strategy in names.STRATEGY_NAMES:
        yield f"Note: {strategy} has no masks and ignores fedgen.drop. Use data.ignore."


def settling_lines(settings: Settings, names: Sequence[str]) -> tuple[str, str]:
    """Return the lines of config that trust and that drop the features, beside those named now."""
    trust, drop = settings.fedgen.trust, settings.fedgen.drop
    return (
        f"fedgen.trust: {format_inline([*trust, *names])}",
        f"fedgen.drop: {format_inline([*drop, *names])}",
    )


def leak_advice(settings: Settings, leaks: Sequence[str]) -> Iterator[str]:
    trust, drop = settling_lines(settings, leaks)
    yield f"Gives the answer away: {join_limited(leaks, NAMES_SHOWN)}. Add one line to the config."
    yield f"  If that is known only after the outcome:  {drop}"
    yield f"  If that is known when you predict:        {trust}"
