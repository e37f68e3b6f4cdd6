"""Datasets: made ones in Minari's store, and users' logs."""
