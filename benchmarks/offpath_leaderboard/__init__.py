"""Writes the published results into the READMEs. It belongs to the repository, and is not in the wheel."""
