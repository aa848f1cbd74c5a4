"""This package holds networks and their state, and needs only torch and numpy."""
