"""`fedgen compare` runs several strategies and seeds, and makes a table, a figure and a report."""
