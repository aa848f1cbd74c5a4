"""This package reads and writes the files of a run's folder."""
