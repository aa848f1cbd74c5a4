"""This package builds `report.html` from a run's files. The page has no script or remote asset."""
