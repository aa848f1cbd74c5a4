"""The node side of personalisation: adapting, reviewing and selecting models."""
