"""The folder of a new dataset."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from offpath_bench.data.logs.locations import is_minari, minari_root
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import slug

MINARI_ID = r"(?:[-\w]+/)*[-\w]+-v[0-9]+"


def destination(out: Path | None, dataset_id: str | None, stem: str) -> tuple[Path, str]:
    """A new dataset's folder and id. Without `out` it lies where `minari.load_dataset` looks."""
    name = slug(out.name if out else stem)
    dataset_id = dataset_id or (name if re.fullmatch(MINARI_ID, name) else f"{name}-v0")
    if not re.fullmatch(MINARI_ID, dataset_id):
        raise UserError(f"a Minari id looks like name-v0 or group/name-v0; got {dataset_id!r}")
    folder = out or minari_root() / dataset_id
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} exists already; choose another --out or --id")
    _require_outside_datasets(folder)
    return folder.resolve(), dataset_id


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, which becomes `folder` once the block has ended without an error."""
    # Again, since the dataset around it may be the one that this command has just made.
    _require_outside_datasets(folder)
    scratch = folder.with_name(f".{os.getpid()}.{folder.name}")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _require_outside_datasets(folder: Path) -> None:
    """Minari would not list it there, and would delete it with the other."""
    for parent in folder.resolve().parents:
        if _is_dataset(parent):
            raise UserError(f"{folder} lies inside the dataset {parent}; choose another --out or --id")


def _is_dataset(folder: Path) -> bool:
    """Also one whose metadata is not written yet."""
    with suppress(OSError):
        return (folder / "data" / "main_data.hdf5").is_file() or is_minari(folder)
    return False
