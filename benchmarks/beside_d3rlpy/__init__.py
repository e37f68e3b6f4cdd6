"""Studies that train d3rlpy beside Offpath, on the same steps and for the same number of updates."""
