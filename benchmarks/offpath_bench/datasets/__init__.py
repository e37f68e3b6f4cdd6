"""Datasets: their recipes, their collection and their storage in Minari's format."""
