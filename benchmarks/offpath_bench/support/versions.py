"""The versions that a stored result depends on."""

import platform
from importlib.metadata import version

PACKAGES = ("offpath", "torch", "torchrl", "tensordict", "gymnasium", "mujoco", "minari", "numpy")


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in PACKAGES}}
