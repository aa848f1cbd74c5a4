"""Record how a doubtful feature relates to the label, for a new site to compare with."""

from typing import Any

import numpy as np

from fedgen_app.audit.follow_up import Support
from fedgen_app.audit.reasons import Reason
from fedgen_app.audit.verdicts import Decision

DOUBTFUL = {
    *(Reason.SITES_DISAGREE, Reason.DRIFTS, Reason.NEAR_COPY),
    *(Reason.NO_EVIDENCE, Reason.UNCONFIRMED, Reason.GIVES_AWAY),
}
MIN_Z = 4
DIGITS = 5


def reference_of(
    decision: Decision, index: int, support: Support | None, classes: int
) -> dict[str, Any] | None:
    """Return its `likelihoods`, `[bins, classes]`, or None if unlabelled rows cannot judge it."""
    curve = decision.further.curves.get(index)
    if not (curve and support and decision.reasons[index] in DOUBTFUL):
        return None
    # A cause need not correlate with the other features at all, and would look like noise.
    if support.correlation < max(support.expected / 2, MIN_Z / np.sqrt(decision.further.rows)):
        return None
    rows = curve.counts.sum(axis=1, keepdims=True)
    joint = np.repeat(rows, classes, axis=1)
    joint[:, decision.found.class_indices] = rows * curve.probabilities
    likelihoods = (joint / joint.sum(axis=0)).round(DIGITS)
    return {"likelihoods": likelihoods.tolist(), "correlation": round(support.correlation, DIGITS)}
