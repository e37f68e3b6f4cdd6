"""Tasks and regimes, as plain data that loads without torch."""
