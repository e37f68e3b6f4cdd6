"""One run: its data source, its updates, its evaluation and its policy."""
