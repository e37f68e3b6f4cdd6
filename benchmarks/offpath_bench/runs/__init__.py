"""One run's folder: training into it, and loading, judging and exporting its policy."""
