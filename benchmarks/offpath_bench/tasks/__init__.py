"""The tasks, and their envs and simulators."""
