"""List the names of the built-in strategies and models."""

import fedgen_app.config.personal  # noqa: F401  (it registers the personal strategies)
from fedgen_app.config.strategies import STRATEGIES

STRATEGY_NAMES = tuple(STRATEGIES)
GLOBAL_STRATEGIES = tuple(name for name, each in STRATEGIES.items() if not each.personal)
PERSONAL_STRATEGIES = tuple(name for name, each in STRATEGIES.items() if each.personal)
# Each of these has a section with a `base`.
ADAPTING_STRATEGIES = tuple(name for name in PERSONAL_STRATEGIES if STRATEGIES[name].section)
MODEL_NAMES = ("auto", "mlp", "cnn", "gru")
