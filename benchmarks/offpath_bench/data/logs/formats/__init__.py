"""The kinds of file that logs come in."""
