"""From a file of any supported format to a Sheet: named columns of cells."""
