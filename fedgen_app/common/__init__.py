"""Errors, seeds, limits, plugins, text and migrations, which every other part may use."""
