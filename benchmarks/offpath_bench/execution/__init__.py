"""Making datasets and training runs, in worker processes or on a cluster."""
