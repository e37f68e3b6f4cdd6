"""Files that may be compressed."""

import lzma
import zipfile
from pathlib import Path

import pyarrow as pa

from offpath_bench.support.errors import UserError


def open_bytes(path: Path) -> pa.NativeFile:
    match path.suffix.lower():
        case ".xz":
            return pa.BufferReader(lzma.decompress(path.read_bytes()))
        case ".zip":
            with zipfile.ZipFile(path) as archive:
                names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
                if len(names) != 1:
                    raise UserError(f"it holds {len(names)} files; unpack it, and give their folder")
                return pa.BufferReader(archive.read(names[0]))
        case suffix:
            return pa.input_stream(path, {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(suffix))
