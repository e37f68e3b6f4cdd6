"""From a source's tables to its rows: which column has which role, and one checked array for each."""
