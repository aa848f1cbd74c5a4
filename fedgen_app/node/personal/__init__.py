"""On a node, personalisation adapts, reviews and selects models."""
