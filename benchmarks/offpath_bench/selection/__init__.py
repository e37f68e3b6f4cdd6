"""From one log to a chosen policy and a verdict on it."""
