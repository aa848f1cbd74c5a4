"""Notes on settings that are valid, but may not do what the user hopes."""

from collections.abc import Iterator, Sequence

from fedgen_app.common.formatting import join_limited
from fedgen_app.config.names import (
    ADAPTING_STRATEGIES,
    GLOBAL_STRATEGIES,
    MODEL_NAMES,
    STRATEGY_NAMES,
)
from fedgen_app.config.settings import Settings

NAMES_SHOWN = 3
GUARDED_KEYS = ("unverified", "trust", "drop", "penalty", "l1", "l1-scope")
METHOD_KEYS = {
    "finetune": ["finetune.layers"],
    "ditto": ["ditto.lambda"],
    "local": ["personal.metric"],
}


def unused_settings(settings: Settings) -> Iterator[str]:
    strategy, method = settings.strategy, settings.adaptation
    used = [f"{strategy}.", *METHOD_KEYS.get(method, [])]
    used += ["personal."] * (strategy in ADAPTING_STRATEGIES)
    unused = [
        name
        for section in ("personal", *ADAPTING_STRATEGIES)
        for key in getattr(settings, section).model_dump(exclude_defaults=True)
        if not (name := f"{section}.{key}").startswith(tuple(used))
    ]
    if unused:
        how = f" with lgfl.method {method}" * (strategy == "lgfl")
        yield f"Note: the strategy {strategy}{how} does not use {join_limited(unused, NAMES_SHOWN)}."


def few_reviewers(settings: Settings, training: Sequence[dict[str, int]]) -> Iterator[str]:
    """Warn from the training sites' row counts, while the user can still do something."""
    least = settings.lgfl.min_rows
    able = sum(rows.get("validation", least) >= least for rows in training)
    if settings.strategy == "lgfl" and able < len(training) and able <= settings.lgfl.panel_size:
        yield (
            f"Note: {able} of {len(training)} sites have the {least} validation rows that a "
            "reviewer needs. Raise data.validation-share, or lower lgfl.min-rows."
        )


def settings_notes(settings: Settings, raw_windows: bool) -> Iterator[str]:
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
