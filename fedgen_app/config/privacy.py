"""Declare what a site lets leave, and how a run protects it. docs/privacy.md explains each."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fedgen_app.config.section import Count, Section

DELTA = 1e-5

Epsilon = Annotated[float, Field(ge=0.01, le=1000)]
Delta = Annotated[float, Field(ge=1e-15, le=0.01)]


class Policy(Section):
    """A real node has a policy of its own, which a run's can only tighten."""

    min_rows: Count = 10
    min_cell: Count = 5
    min_sites: Annotated[int, Field(ge=2)] = 2
    release_checks: bool = True
    release_audit: bool = True
    release_words: bool = True
    release_scores: bool = True
    release_models: bool = True

    def tightened(self, other: "Policy") -> Self:
        """Return this policy with each of the other's terms that is stricter."""
        stricter = {
            name: (min if isinstance(value, bool) else max)(value, getattr(other, name))
            for name, value in self
        }
        return self.model_copy(update=stricter)


class PrivacySettings(Section):
    secure_aggregation: bool | None = None
    epsilon: Epsilon | None = None
    delta: Delta = DELTA
    policy: Policy = Policy()

    @model_validator(mode="after")
    def _delta_needs_epsilon(self) -> Self:
        if self.delta != DELTA and not self.epsilon:
            raise ValueError("delta does nothing alone. Give privacy.epsilon too.")
        return self
