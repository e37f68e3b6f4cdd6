"""Judging a finished policy: from the data alone, or in a simulator."""
