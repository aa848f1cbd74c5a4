"""Federated models that keep working at sites they never saw."""
