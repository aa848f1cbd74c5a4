"""Declare what a site lets leave, and how a run protects it. docs/privacy.md explains each."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fedgen_app.config.section import Count, Section, setting

DELTA = 1e-5

Epsilon = Annotated[float, Field(ge=0.01, le=1000)]
Delta = Annotated[float, Field(ge=1e-15, le=0.01)]


class Policy(Section):
    """A real node has a policy of its own, which a run's can only tighten."""

    min_rows: Count = setting(10, "A site with fewer training rows sits out")
    min_cell: Count = setting(
        5, "The least `data.min-count`, and test rows behind a site's own score"
    )
    min_sites: Annotated[int, Field(ge=2)] = setting(2, "The fewest sites in a secure sum")
    release_checks: bool = setting(
        True, "Whether sites are compared, for other units and shared people"
    )
    release_audit: bool = setting(True, "Whether they take part in the audit")
    release_words: bool = setting(True, "Whether they name a common word that the audit masks")
    release_scores: bool = setting(
        True, "Whether a site's own test scores leave it, and not only in a sum"
    )
    release_models: bool = setting(True, "Whether personal models go to reviewers")

    def tightened(self, other: "Policy") -> Self:
        """Return this policy with each of the other's terms that is stricter."""
        stricter = {
            name: (min if isinstance(value, bool) else max)(value, getattr(other, name))
            for name, value in self
        }
        return self.model_copy(update=stricter)


class PrivacySettings(Section):
    secure_aggregation: bool | None = setting(
        None, "Whether the server reads only sums; on for real nodes and with `epsilon`"
    )
    epsilon: Epsilon | None = setting(
        None, "The run's budget under [differential privacy](privacy.md#differential-privacy)"
    )
    delta: Delta = setting(DELTA, "Its δ")
    policy: Policy = Policy()

    @model_validator(mode="after")
    def _delta_needs_epsilon(self) -> Self:
        if self.delta != DELTA and not self.epsilon:
            raise ValueError("delta does nothing alone. Give privacy.epsilon too.")
        return self
