"""Typed settings, gathered from presets, YAML files and overrides, and validated once."""
