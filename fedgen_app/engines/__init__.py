"""The ways in which `fedgen run` can carry a run out."""
