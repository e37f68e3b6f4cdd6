"""A policy as a program of plain tensors, which runs without Offpath or TorchRL."""

from offpath_bench.runs.export.write import export_policy

__all__ = ["export_policy"]
