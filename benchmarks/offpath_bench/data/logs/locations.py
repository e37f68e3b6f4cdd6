"""Where a source lies."""

import os
from pathlib import Path

from offpath_bench.support.errors import UserError
from offpath_bench.support.files import cache_folder


def minari_root() -> Path:
    """Minari's own function would make the folder."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")


def locate(source: str | Path) -> Path:
    """A file, or the folder of a Minari dataset that is given by its id or by any part of it."""
    roots = [minari_root(), cache_folder() / "datasets"]
    places = [Path(source).expanduser(), *(root / source for root in roots)]
    if (path := next((each.resolve() for each in places if each.exists()), None)) is None:
        raise UserError(
            f"no file {str(source)!r}, and no Minari dataset of that id in {roots[0]} or {roots[1]}"
        )
    if path.is_file() and path.name not in ("main_data.hdf5", "metadata.json"):
        return path
    for folder in (path, *path.parents[: 1 + path.is_file()]):
        if (folder / "data" / "metadata.json").is_file():
            return folder
    raise UserError(f"{source} is no Minari dataset, which would have data/metadata.json")
