"""The shortcut audit: sites' statistics in, verdicts out. docs/audit.md gives the method."""
