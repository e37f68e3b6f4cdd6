"""From a matrix to its runs, their populations, the workers that train them and their tables."""
