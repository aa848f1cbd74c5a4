"""Read a file of any supported format into a Sheet, which holds named columns of cells."""
