"""What a run leaves behind, and what it says along the way."""
