"""The benchmark behind `offpath speed`."""
