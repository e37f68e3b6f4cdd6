"""How each regime gets its data."""
