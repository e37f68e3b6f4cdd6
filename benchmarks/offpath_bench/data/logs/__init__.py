"""Users' own logs. `sources` gives tables, `columns` makes `Rows` of them, and `assembly` makes `Logs`."""
