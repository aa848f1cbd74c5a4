"""Put a guard around the web app that a SuperLink or a SuperNode serves."""

import os
from collections.abc import Callable
from typing import Any

Guard = Callable[[Any], Any]  # wraps a web app


def guard_web_app(module: Any, guard: Guard) -> None:
    # Or uvicorn would let a header say which socket a request came from.
    os.environ["FORWARDED_ALLOW_IPS"] = ""
    create_app = module.create_app
    module.create_app = lambda *values, **named: guard(create_app(*values, **named))
