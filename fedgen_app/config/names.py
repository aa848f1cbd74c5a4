"""The built-in strategies and models, by name."""

from fedgen_app.common.errors import suggest
from fedgen_app.common.plugins import is_import_path

GLOBAL_STRATEGIES = (
    "fedgen",
    "fedavg",
    "fedprox",
    "fedavgm",
    "fedadam",
    "fedyogi",
    "fedmedian",
    "fedtrimmedavg",
    "fediir",
    "fedsr",
    "fedgma",
    "vrex",
    "afl",
    "erm",
)
ADAPTING_STRATEGIES = ("lgfl", "finetune", "ditto")  # each has a section with a `base`
PERSONAL_STRATEGIES = (*ADAPTING_STRATEGIES, "local")
STRATEGY_NAMES = (*GLOBAL_STRATEGIES, *PERSONAL_STRATEGIES)
MODEL_NAMES = ("auto", "mlp", "cnn", "gru")


def known(name: str, built_in: tuple[str, ...], kind: str) -> str:
    if is_import_path(name):
        return name
    if name.lower() in built_in:
        return name.lower()
    raise ValueError(
        f"unknown {kind} '{name}'. {suggest(name, built_in)} Or give your own as module:Name."
    )
