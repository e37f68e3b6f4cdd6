"""The guards before a folder is written to or a file is replaced, and how Offpath's own files are known.

The first release put no mark on its files, so each kind is known by what every release writes in it.
"""

import mmap
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from offpath_bench.support.errors import UserError
from offpath_bench.support.files import checksum, digest, replacing
from offpath_bench.support.notices import notify

ASIDE_NAME = "replaced"
# Part of how a report's pictures are known.
REPORT_DPI = 130


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Make `out`, and keep other commands and calls from writing to it."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(out / ".lock", timeout=0).acquire()
    except Timeout:
        raise UserError(f"another offpath command is writing to {out}") from None
    with held:
        yield


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def require_replaceable(path: Path, is_ours: Callable[[Path], bool], flag: str = "--out") -> None:
    """An empty file holds nothing to lose."""
    if path.is_file():
        is_free = not has_content(path) or is_ours(path)
    else:
        is_free = not path.exists() and not path.is_symlink()
    if not is_free:
        raise UserError(
            f"{path} exists, and is not what Offpath writes there; move it away, or choose another {flag}"
        )
    if blocker := next((each for each in path.parents if each.is_file()), None):
        raise UserError(f"File exists where {path} needs a folder: {blocker}; choose another {flag}")


def set_aside(paths: Sequence[Path], reason: str) -> None:
    """Copy files of one folder before they are replaced. The same files are copied once."""
    paths = [each for each in paths if has_content(each)]
    folder = paths[0].parent / ASIDE_NAME / digest({each.name: checksum(each) for each in paths})
    for path in paths:
        if not (folder / path.name).exists():
            with replacing(folder / path.name) as scratch:
                shutil.copyfile(path, scratch)
    notify(f"{reason}; a copy is kept in {folder}")


def is_page(path: Path) -> bool:
    return _holds(path, rb"(?s)\A.{0,500}content=\"default-src 'none';.{0,200}<title>Offpath: ")


def is_report_figure(path: Path) -> bool:
    """The pixels follow the resolution at once, where other pictures name their program."""
    return _holds(path, rb"(?s)\A\x89PNG.{33}" + _resolution(REPORT_DPI) + rb".{13}IDAT")


def is_data_figure(path: Path) -> bool:
    """Matplotlib's, 11 inches wide, with two to four rows of panels."""
    heights = rb"(?:403\.2|604\.8|806\.4)"
    sizes = [
        rb"\A\x89PNG.{12}\x00\x00\x05\x28.{0,200}" + _resolution(120),
        rb'<svg [^>]*width="792pt" height="' + heights,
        rb"/MediaBox \[ 0 0 792 " + heights,
    ]
    return _holds(path, rb"Matplotlib") and _holds(path, rb"(?s)" + b"|".join(sizes))


def is_export(path: Path) -> bool:
    """Both formats store their metadata under this name."""
    return _holds(path, rb"offpath\.json")


def is_expert_record(path: Path) -> bool:
    return _holds(path, rb'(?s)\A\{\s*"format_version": .{0,500}"weights_sha256": ')


def _resolution(dpi: int) -> bytes:
    return b"pHYs" + re.escape(round(dpi / 0.0254).to_bytes(4))


def _holds(path: Path, pattern: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.search(pattern, content) is not None
