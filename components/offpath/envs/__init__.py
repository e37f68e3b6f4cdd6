"""The PCL paper's tasks, as batched TorchRL envs on tensors."""

from offpath.envs.tasks import Copy

__all__ = ["Copy"]
