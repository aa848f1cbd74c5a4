"""The server side of a run: schema agreement, the round loop, checkpoints and the summary."""
