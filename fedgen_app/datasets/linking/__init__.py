"""Find the rows that depend on each other, so that no split separates them."""
