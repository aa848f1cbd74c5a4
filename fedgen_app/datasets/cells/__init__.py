"""From cells, as people spell them, to values. What is ambiguous is refused, never guessed."""
