"""Users' own logs: a source gives `Rows`, which are checked and cut into the episodes of `Logs`."""
