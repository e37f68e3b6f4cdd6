"""What is done with a finished run's policy."""
