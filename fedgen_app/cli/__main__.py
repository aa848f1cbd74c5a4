"""A site runs the command line from its approved copy of the package, which is not installed."""

from fedgen_app.cli import main

main()
