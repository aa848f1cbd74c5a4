"""List the names of the built-in strategies and models."""

import fedgen_app.config.personal  # noqa: F401  (it registers the personal strategies)
from fedgen_app.config.strategies import STRATEGIES

STRATEGY_NAMES = tuple(STRATEGIES)
GLOBAL_STRATEGIES = tuple(name for name, each in STRATEGIES.items() if not each.personal)
PERSONAL_STRATEGIES = tuple(name for name, each in STRATEGIES.items() if each.personal)
# Each of these has a section with a `base`.
ADAPTING_STRATEGIES = tuple(name for name in PERSONAL_STRATEGIES if STRATEGIES[name].section)
# The numbers of axes that a row may have: 1 if it is flat, 2 for raw windows and 3 for images.
MODEL_AXES = {
    "auto": (1, 2, 3),
    "wide-deep": (1,),
    "linear": (1,),
    "mlp": (1,),
    "cnn": (2, 3),
    "gru": (2,),
    "mlp-or-cnn": (1, 2, 3),
}
MODEL_NAMES = tuple(MODEL_AXES)
