"""The policies behind the `imitation` and `imperfect` datasets, and their training."""
