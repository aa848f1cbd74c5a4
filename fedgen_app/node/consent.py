"""A node's own config says what its owner allows. No run's settings can loosen that."""

import os
from pathlib import Path
from typing import Annotated

from flwr.app import Context
from pydantic import Field

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.section import Count, Section
from fedgen_app.node.config import DEFAULT_STATE_DIR, full_path, read_node_config
from fedgen_app.node.ray_worker import is_ray_worker
from fedgen_app.transport.local_grid import IN_PROCESS

RESERVED_KEYS = "review|declin|score|personal|lgfl|min.rows|max.load|^trust"


class Consent(Section):
    review: bool = True
    max_reviews: Annotated[int, Field(ge=0)] | None = None
    review_min_rows: Count = 1
    share_scores: bool
    trust_server: bool = False
    personal_dir: Annotated[str, Field(min_length=1)]

    @classmethod
    def of(cls, context: Context) -> "Consent":
        state = context.node_config.get("state-dir", DEFAULT_STATE_DIR)
        defaults = {"share-scores": is_simulated(context), "personal-dir": state}
        return read_node_config(cls, context, RESERVED_KEYS, **defaults)

    @property
    def home(self) -> Path:
        return full_path(self.personal_dir, "personal-dir")


def is_simulated(context: Context) -> bool:
    """The node decides this from where it runs, and takes no server's word for it."""
    return bool(context.node_config.get(IN_PROCESS)) or is_ray_worker()


def check_consent(context: Context) -> None:
    """Check the consent keys and the folder for personal models, before any training."""
    home = Consent.of(context).home
    nearest = next(each for each in [home, *home.parents] if os.path.lexists(each))
    if not (is_simulated(context) or (nearest.is_dir() and os.access(nearest, os.W_OK))):
        raise FedGenError(
            f"Node {context.node_id} cannot keep personal models in {home}. Start it with a "
            "folder that it may write, as in --node-config \"personal-dir='/var/lib/fedgen'\"."
        )
