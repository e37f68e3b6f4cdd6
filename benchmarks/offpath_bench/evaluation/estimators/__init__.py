"""Each estimates a policy's gain over the logger, once for each resample of the episodes."""
