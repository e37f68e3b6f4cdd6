"""One folder for each algorithm: `spec.py` says what it can do, without torch, and `build.py` builds it."""
