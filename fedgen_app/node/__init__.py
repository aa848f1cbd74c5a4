"""A node's side of a run: it joins messages to the data and to local training."""
