"""Where a source lies."""

import os
from collections import Counter
from collections.abc import Sequence
from glob import glob
from pathlib import Path

from offpath_bench.data.logs.columns.roles import listed, natural
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import cache_folder

KINDS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], "CSV"),
    **dict.fromkeys([".parquet", ".pq"], "Parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "JSON"),
    ".npz": "NumPy",
    **dict.fromkeys([".h5", ".hdf5"], "HDF5"),
}
COMPRESSED = (".gz", ".bz2", ".zst", ".xz", ".zip")

Paths = str | Path | Sequence[str | Path]


def minari_root() -> Path:
    """Minari's own function would make the folder."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")


def locate(source: str | Path) -> Path:
    """A file, a folder or a pattern. A Minari dataset may be given by its id or by any part of it."""
    roots = [minari_root(), cache_folder() / "datasets"]
    places = [Path(source).expanduser(), *(root / source for root in roots)]
    if (path := next((each.resolve() for each in places if each.exists()), None)) is None:
        if _matching(places[0]):
            return places[0].absolute()
        raise UserError(
            f"no file {str(source)!r}, and no Minari dataset of that id in {roots[0]} or {roots[1]}"
        )
    if path.is_file() and path.name not in ("main_data.hdf5", "metadata.json"):
        return path
    folders = (path, *path.parents[: 1 + path.is_file()]) if path.is_file() or path.name == "data" else [path]
    return next(filter(is_minari, folders), path)


def listed_paths(source: Paths) -> list[str | Path]:
    return [source] if isinstance(source, str | Path) else list(source)


def shown(source: Paths) -> str:
    first, *others = listed_paths(source)
    return f"{first} and {len(others):,} more" if others else str(first)


def files_of(source: Paths) -> tuple[list[Path], list[Path]]:
    """The files or Minari datasets to read, in order, and the other files in the source's folders."""
    files: list[Path] = []
    passed_over: list[Path] = []
    for each in listed_paths(source):
        path = locate(each)
        for found in [path] if path.exists() else _matching(path):
            own, others = _in_folder(found) if found.is_dir() and not is_minari(found) else ([found], [])
            files += own
            passed_over += others
    if not files:
        raise UserError("no source is given")
    if twice := [path for path, count in Counter(files).items() if count > 1]:
        raise UserError(f"{twice[0]} is given twice")
    if len(files) > 1 and (datasets := [path for path in files if path.is_dir()]):
        raise UserError(f"{datasets[0]} is a Minari dataset, which is read alone")
    return files, passed_over


def kind_of(path: Path) -> str | None:
    """Only text is read from a compressed file."""
    suffix = path.suffix.lower()
    if suffix not in COMPRESSED:
        return KINDS.get(suffix)
    kind = KINDS.get(Path(path.stem).suffix.lower())
    return kind if kind in ("CSV", "JSON") else None


def is_minari(folder: Path) -> bool:
    """A project of the user's may have a data/metadata.json too."""
    metadata = folder / "data" / "metadata.json"
    return metadata.is_file() and b'"total_episodes"' in metadata.read_bytes()


def _matching(pattern: Path) -> list[Path]:
    return sorted(map(Path, glob(str(pattern), recursive=True)), key=lambda path: natural(str(path)))  # noqa: PTH207


def _in_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """Names that start with a point or an underscore are a program's own, such as Spark's _SUCCESS."""
    inside = [
        path
        for path in sorted(folder.rglob("*"), key=lambda path: natural(str(path)))
        if path.is_file() and not any(part[0] in "._" for part in path.relative_to(folder).parts)
    ]
    if datasets := [
        path.parents[1] for path in inside if path.name == "metadata.json" and is_minari(path.parents[1])
    ]:
        raise UserError(f"{folder} holds Minari datasets; give one of them, such as {datasets[0]}")
    readable = [path for path in inside if kind_of(path)]
    # Beside other logs, these are notes and settings.
    logs = [path for path in readable if path.suffix.lower() not in (".txt", ".json")] or readable
    if not logs:
        raise UserError(f"{folder} is no Minari dataset, and has no file that ends in {', '.join(KINDS)}")
    if len(examples := {kind_of(path): path for path in logs}) > 1:
        raise UserError(
            f"{folder} has files of several kinds: {listed([each.name for each in examples.values()])}. "
            f"Choose with a pattern, such as '{logs[0].parent}/*{logs[0].suffix}'"
        )
    return logs, sorted(set(inside) - set(logs))
