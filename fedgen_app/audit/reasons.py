"""Name the audit's verdicts, and the reasons for each."""

from enum import StrEnum


class Reason(StrEnum):
    GIVES_AWAY = "gives-away"
    SITES_DISAGREE = "sites-disagree"
    DRIFTS = "drifts"
    SITE_MARKER = "site-marker"
    NEAR_COPY = "near-copy"
    NO_EVIDENCE = "no-evidence"
    UNCONFIRMED = "unconfirmed"
    INDISPENSABLE = "indispensable"
    TOO_FEW_ROWS = "too-few-rows"
    SITE_LEVEL = "site-level"
    SITE_CONSTANT = "site-constant"
    CORROBORATED = "corroborated"
    COMPOSITE = "composite"
    WEAK = "weak"
    CURVED = "curved"
    OUTRANKED = "outranked"
    NO_SIGNAL = "no-signal"
    CONSTANT = "constant"

    @property
    def verdict(self) -> str:
        return next(verdict for verdict, reasons in VERDICTS.items() if self in reasons)


LEAK, SHORTCUT, UNVERIFIED, ORDINARY, UNUSED = (
    "leak",
    "shortcut",
    "unverified",
    "ordinary",
    "unused",
)
VERDICTS = {
    LEAK: (Reason.GIVES_AWAY,),
    SHORTCUT: (Reason.SITES_DISAGREE, Reason.DRIFTS, Reason.SITE_MARKER, Reason.NEAR_COPY),
    UNVERIFIED: (
        *(Reason.NO_EVIDENCE, Reason.UNCONFIRMED, Reason.INDISPENSABLE, Reason.TOO_FEW_ROWS),
        *(Reason.SITE_LEVEL, Reason.SITE_CONSTANT),
    ),
    ORDINARY: (Reason.CORROBORATED, Reason.COMPOSITE, Reason.WEAK, Reason.CURVED, Reason.OUTRANKED),
    UNUSED: (Reason.NO_SIGNAL, Reason.CONSTANT),
}


def shown(verdict: str) -> str:
    """Return a verdict as users read it. The model may well use a feature that is stored so."""
    return "no signal alone" if verdict == UNUSED else verdict
