"""Large arrays of bytes, which stay in their file until their rows are asked for."""

import math
from typing import IO, Any

import numpy as np


class StreamedArray:
    """The data of an .npy file in C order. Reading on in order is cheap, even in a compressed one."""

    dtype = np.dtype(np.uint8)

    def __init__(self, file: IO[bytes], shape: tuple[int, ...]) -> None:
        self.shape, self.ndim = shape, len(shape)
        self._file, self._start, self._whole = file, file.tell(), np.empty(0, np.uint8)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, slice) and index.step is None:
            start, stop, _ = index.indices(len(self))
            size = math.prod(self.shape[1:])
            self._file.seek(self._start + start * size)
            return np.frombuffer(self._file.read((stop - start) * size), np.uint8).reshape(
                -1, *self.shape[1:]
            )
        if not self._whole.size:
            self._whole = self[:]
        return self._whole[index]
