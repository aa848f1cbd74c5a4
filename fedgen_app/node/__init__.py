"""This is a node's side of a run, which joins messages to the data and to local training."""
