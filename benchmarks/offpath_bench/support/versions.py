"""The versions that a stored result depends on."""

import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

PACKAGES = ("offpath", "torch", "torchrl", "tensordict", "gymnasium", "mujoco", "minari", "numpy")


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in PACKAGES}}


@cache
def commit() -> str | None:
    """That of the checkout which Offpath runs from, with "-dirty" after an edit. A wheel has none."""
    root = Path(__file__).parents[3]
    if not (root / "components" / "offpath").is_dir() or not (root / ".git").exists():
        return None
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
    return None
