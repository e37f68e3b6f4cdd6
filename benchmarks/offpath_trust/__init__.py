"""Measures how far to trust the estimates. It belongs to the repository, and is not in the wheel."""
