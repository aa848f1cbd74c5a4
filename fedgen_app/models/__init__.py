"""Networks and their state. Needs only torch and numpy."""
