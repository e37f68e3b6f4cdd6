"""The training loop. It is handed agents and sources, and knows nothing of matrices, ids or folders."""
