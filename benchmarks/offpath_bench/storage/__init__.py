"""Run folders and cached datasets."""
