"""The shortcut audit turns sites' statistics into verdicts. docs/audit.md gives the method."""

STAGES = "tokens", "profile", "scatter", "trial", "histograms", "moments", "check"
TOKENS, PROFILE, SCATTER, TRIAL, HISTOGRAMS, MOMENTS, CHECK = STAGES
