"""Carry out a run, either in this process or through `flwr run`."""
