"""The server agrees the schema, runs the rounds, and writes checkpoints and the summary."""
