"""What a node's owner allows, as its own node config says. No run's settings can loosen it."""

import os
import re
import sys
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

from flwr.app import Context
from pydantic import Field

from fedgen_app.config.problems import validate
from fedgen_app.config.section import Count, Section
from fedgen_app.errors import FedGenError, suggest
from fedgen_app.transport.local_grid import IN_PROCESS

MEANT_FOR_US = re.compile("review|declin|score|personal|lgfl|min.rows|max.load", re.IGNORECASE)


class Consent(Section):
    review: bool = True
    max_reviews: Annotated[int, Field(ge=0)] | None = None
    review_min_rows: Count = 1
    share_scores: bool = False
    personal_dir: Annotated[str, Field(min_length=1)] = "~/.local/share/fedgen"

    @classmethod
    def of(cls, context: Context) -> "Consent":
        known = [str(field.alias) for field in cls.model_fields.values()]
        given = {key: value for key, value in context.node_config.items() if key in known}
        try:
            # Other keys are allowed, but a misspelt refusal must not pass for consent.
            for key in context.node_config.keys() - known:
                if MEANT_FOR_US.search(key) or get_close_matches(key.lower(), known, cutoff=0.8):
                    raise FedGenError(f"'{key}' is unknown. {suggest(key, known)}")
            return validate(cls, {"share-scores": is_simulated(context)} | given)
        except FedGenError as error:
            raise FedGenError(f"In the --node-config of node {context.node_id}: {error}") from None

    @property
    def home(self) -> Path:
        try:
            return Path(self.personal_dir).expanduser().absolute()
        except RuntimeError:
            raise FedGenError(
                f"personal-dir {self.personal_dir} is in no known home. Give a full path."
            ) from None


def is_simulated(context: Context) -> bool:
    """The node decides this from where it runs, and takes no server's word for it."""
    ray = sys.modules.get("ray")
    on_ray = ray and ray.is_initialized() and ray.get_runtime_context().get_actor_id()
    return bool(context.node_config.get(IN_PROCESS) or on_ray)


def check_consent(context: Context) -> None:
    """Before training, rather than after it."""
    home = Consent.of(context).home
    nearest = next(each for each in [home, *home.parents] if os.path.lexists(each))
    if not (is_simulated(context) or (nearest.is_dir() and os.access(nearest, os.W_OK))):
        raise FedGenError(
            f"Node {context.node_id} cannot keep personal models in {home}. Start it with a "
            "folder that it may write, as in --node-config \"personal-dir='/var/lib/fedgen'\"."
        )
