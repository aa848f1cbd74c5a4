"""Parse cells, as people write them, into values. An ambiguous cell is refused, never guessed."""
