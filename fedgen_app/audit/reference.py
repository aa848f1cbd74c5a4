"""Record how a doubtful feature relates to the label, for a new site to compare with."""

from typing import Any

import numpy as np

from fedgen_app.audit.follow_up import Support
from fedgen_app.audit.reasons import Reason
from fedgen_app.audit.verdicts import Decision, is_like_a_cause

DOUBTFUL = {
    *(Reason.SITES_DISAGREE, Reason.DRIFTS, Reason.NEAR_COPY),
    *(Reason.NO_EVIDENCE, Reason.UNCONFIRMED, Reason.GIVES_AWAY),
}
MIN_EXPECTED = 0.05  # below which the other features say too little of the label to judge it by
DIGITS = 5


def reference_of(
    decision: Decision, index: int, support: Support | None, classes: int
) -> dict[str, Any] | None:
    """Return its `likelihoods`, `[bins, classes]`, or None if unlabelled rows cannot judge it."""
    curve = decision.further.curves.get(index)
    if not (curve and support and decision.reasons[index] in DOUBTFUL):
        return None
    if is_like_a_cause(support, decision.further.rows) or support.expected < MIN_EXPECTED:
        return None
    rows = curve.counts.sum(axis=1, keepdims=True)
    joint = np.repeat(rows, classes, axis=1)
    joint[:, decision.found.class_indices] = rows * curve.probabilities
    likelihoods = (joint / joint.sum(axis=0)).round(DIGITS)
    return {"likelihoods": likelihoods.tolist(), "correlation": round(support.correlation, DIGITS)}
