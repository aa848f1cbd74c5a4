"""`fedgen compare`: ordinary runs of several strategies and seeds, in a table and a figure."""
