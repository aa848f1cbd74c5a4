"""Every other package may use these errors, seeds, limits, plugins, text and migrations."""
