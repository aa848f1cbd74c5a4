"""The shortcut audit turns sites' statistics into verdicts. docs/audit.md gives the method."""

PROFILE, SCATTER, TRIAL = STAGES = "profile", "scatter", "trial"
