"""From rows to episodes: their order, the rows that are no steps, and where each episode ends."""
