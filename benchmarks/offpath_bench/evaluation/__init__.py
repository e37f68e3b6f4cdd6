"""Measuring a policy: in a simulator, or from data alone."""
