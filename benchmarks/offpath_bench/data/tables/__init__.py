"""Files and frames as a `Table` of named columns. It knows nothing of what the columns mean."""
