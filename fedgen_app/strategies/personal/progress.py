"""Hold all that the server knows of personalisation, as the checkpoint stores it."""

import secrets
import time
from collections.abc import Mapping

from pydantic import BaseModel, Field

from fedgen_app.queries.personal import Enrollment, Exclusion, Review
from fedgen_app.strategies.personal.election import Enrollments, Reviewers


def _new_run_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"


class PersonalizationState(BaseModel):
    run: str = Field(default_factory=_new_run_name)
    enrollments: dict[str, Enrollment] = Field(default={}, alias="offers")
    reviewers: Reviewers = Field(default={}, alias="panels")  # of every enrolled training client
    adapting: list[str] = []
    undelivered: dict[str, list[Review]] = {}  # by author
    left_out: list[Exclusion] = []
    seconds: list[float] = []  # one for each completed round

    @property
    def simulated(self) -> bool:
        return all(each.simulated for each in self.enrollments.values())

    @property
    def declined(self) -> dict[str, str]:
        """Return why each training client that will not review declines."""
        reasons = {name: each.declines for name, each in self.enrollments.items()}
        return {name: why for name, why in reasons.items() if why and name in self.reviewers}

    def is_valid_for(self, training: set[str], enrollments: Enrollments) -> bool:
        """Tell whether a resumed run has the same clients, and they still have their work."""
        return self.reviewers.keys() <= training and all(
            name in self.reviewers and (each.key == self.enrollments[name].key or each.has_model)
            for name, each in enrollments.items()
            if name in training
        )

    def exclude(self, stage: str, reasons: Mapping[str, str]) -> None:
        for name, reason in reasons.items():
            self.left_out.append(Exclusion(stage=stage, client=name, reason=reason))
