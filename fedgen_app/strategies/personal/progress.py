"""All that the server knows of personalisation. The checkpoint holds it."""

import secrets
import time
from collections.abc import Mapping

from pydantic import BaseModel, Field

from fedgen_app.queries.personal import Enrollment, Exclusion, Review
from fedgen_app.strategies.personal.election import Reviewers


def _new_run_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"


class PersonalizationState(BaseModel):
    run: str = Field(default_factory=_new_run_name)
    offers: dict[str, Enrollment] = {}
    panels: Reviewers = {}  # for every training client that enrolled
    adapting: list[str] = []
    undelivered: dict[str, list[Review]] = {}  # by author
    left_out: list[Exclusion] = []
    seconds: list[float] = []  # one for each completed round

    @property
    def simulated(self) -> bool:
        return all(offer.simulated for offer in self.offers.values())

    def holds_for(self, training: set[str], offers: Mapping[str, Enrollment]) -> bool:
        """Whether a resumed run has the same clients, and they still have their work."""
        return self.panels.keys() <= training and all(
            name in self.panels and (offer.key == self.offers[name].key or offer.has_model)
            for name, offer in offers.items()
            if name in training
        )

    def note(self, stage: str, faults: Mapping[str, str]) -> None:
        self.left_out += [
            Exclusion(stage=stage, client=name, reason=reason) for name, reason in faults.items()
        ]
