"""Where stored files go, and how they are written so that a kill never leaves half of one."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from offpath_bench.support.errors import UserError


def cache_folder() -> Path:
    return Path(os.environ.get("OFFPATH_CACHE_DIR") or user_cache_path("offpath")).resolve()


def slug(text: str) -> str:
    """`text` as part of a file name."""
    return re.sub(r"[^\w-]+", "_", text, flags=re.ASCII)[:60]


def digest(settings: Any) -> str:
    """A short stable id for plain data."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which becomes `path` once the block has ended without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any], format_version: int) -> None:
    with replacing(path) as scratch:
        text = json.dumps({"format_version": format_version, **content}, indent=2)
        scratch.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path, format_version: int) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        found = content.pop("format_version")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged ({error!r}); delete it to have it made again") from error
    require_format(path, found, format_version)
    return content


def require_format(path: Path, found: object, supported: int) -> None:
    if found != supported:
        raise UserError(
            f"{path} has format version {found}, and this Offpath reads version {supported}; upgrade Offpath"
        )
