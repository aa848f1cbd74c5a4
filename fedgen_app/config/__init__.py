"""Gather typed settings from presets, YAML files and overrides, and validate them once."""
