"""fedgen trains federated models that keep working at sites they never saw."""

from typing import TYPE_CHECKING, Any

from fedgen_app.common.errors import FedGenError

if TYPE_CHECKING:
    from fedgen_app.api import Model, load, run

__all__ = ["FedGenError", "Model", "load", "run"]


def __getattr__(name: str) -> Any:
    # These import torch, which the command's help and a node's first messages do not need.
    if name in __all__:
        from fedgen_app import api

        return getattr(api, name)
    raise AttributeError(f"module 'fedgen_app' has no attribute '{name}'")
