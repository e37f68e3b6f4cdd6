"""From a matrix to its runs, and to the parts that commands take. Loads without torch."""
