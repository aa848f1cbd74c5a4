"""Compare a training site, an unseen site or new rows with the training data's units and codes."""
