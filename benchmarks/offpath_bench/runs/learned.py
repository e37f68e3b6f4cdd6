"""The arrays that a training leaves, and that another can go on from."""

import zlib
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from offpath_bench.runs.folder import EXTRAS, RunFolder
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import digest, replacing

Arrays = dict[str, np.ndarray]


@dataclass(kw_only=True, eq=False, repr=False)
class Learned:
    policy_weights: Arrays
    # The loss's networks, with the critics and the targets. Only runs on logs keep them.
    agent_weights: Arrays = field(default_factory=dict)
    # By names among `EXTRAS`.
    extras: dict[str, Arrays] = field(default_factory=dict)

    @staticmethod
    def read(folder: RunFolder) -> "Learned":
        return Learned(
            policy_weights=read_arrays(folder.policy_path),
            agent_weights=read_arrays(folder.agent_path) if folder.agent_path.exists() else {},
            extras={name: read_arrays(path) for name in EXTRAS if (path := folder.extra_path(name)).exists()},
        )

    def write_arrays(self, folder: RunFolder) -> None:
        assert self.extras.keys() <= set(EXTRAS)
        files = {folder.policy_path: self.policy_weights, folder.agent_path: self.agent_weights}
        for path, arrays in (
            files | {folder.extra_path(name): self.extras.get(name, {}) for name in EXTRAS}
        ).items():
            if not arrays:
                path.unlink(missing_ok=True)
                continue
            with replacing(path) as scratch:
                np.savez_compressed(scratch, allow_pickle=False, **arrays)

    @property
    def weights_id(self) -> str:
        return digest([_checksums(self.policy_weights), _checksums(self.agent_weights)])

    @property
    def extras_id(self) -> str:
        return digest({name: _checksums(arrays) for name, arrays in self.extras.items() if arrays})


def _checksums(arrays: Arrays) -> dict[str, str]:
    return {name: sha256(each.tobytes()).hexdigest() for name, each in arrays.items()}


def read_arrays(path: Path) -> Arrays:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise UserError(f"{path} is damaged: {error}") from error
