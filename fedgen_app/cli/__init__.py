"""This package implements the `fedgen` command line."""

from fedgen_app.cli.commands import app, main

__all__ = ["app", "main"]
