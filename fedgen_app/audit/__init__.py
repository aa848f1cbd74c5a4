"""The shortcut audit: sites' statistics in, verdicts out. docs/audit.md gives the method."""

PROFILE, SCATTER, TRIAL = STAGES = "profile", "scatter", "trial"
