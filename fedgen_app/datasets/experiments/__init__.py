"""Experiments alter the data with simulated clients, label noise and injected shortcuts."""
