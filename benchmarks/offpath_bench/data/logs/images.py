"""Images among the observations. Each distinct one is kept once, and a column holds its number.

So all that arranges rows into steps treats an image as one more column. Loads without torch.
"""

import hashlib
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from offpath_bench.support.errors import UserError

# For each column of the observations that numbers images: those images, as bytes.
Images = dict[int, np.ndarray]

# The library's rule for an image, in a module that needs no torch.
LARGEST_MATRIX, SHORTEST_SIDE = 1024, 16
# A column of float32 counts exactly up to here.
MAX_IMAGES = 2**24
CHUNK_VALUES = 2_000_000


def is_image(shape: Sequence[int]) -> bool:
    if len(shape) not in (2, 3) or math.prod(shape) <= LARGEST_MATRIX:
        return False
    channels, *sides = (1, *shape) if len(shape) == 2 else shape if shape[0] <= shape[2] else shape[::-1]
    return channels <= SHORTEST_SIDE <= min(sides)


def rows_at_once(shape: Sequence[int]) -> int:
    return max(CHUNK_VALUES // math.prod(shape), 1)


class ImageStore:
    """Number 0 is the black image, so that rows of padding hold zeros throughout."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        # It grows in place, where joining arrays would need their size twice.
        self._bytes = bytearray(math.prod(shape))
        self._numbers = {_checksum(self._bytes): 0}

    def add(self, name: str, images: Any) -> np.ndarray:
        """The number of each. They are read in order, a few at a time."""
        if images.shape[1:] != self.shape:
            raise UserError(f"{name!r} has images of shape {images.shape[1:]}, and others have {self.shape}")
        if images.dtype.kind == "f" and (absent := np.isnan(images).all(tuple(range(1, images.ndim)))).any():
            # An empty cell, as for a last next observation, has turned a DataFrame's bytes into floats.
            present, found = images[~absent], np.full(len(images), np.nan, np.float32)
            found[~absent] = self.add(name, present if (present % 1).any() else present.astype(np.int32))
            return found
        numbers, size = [], rows_at_once(self.shape)
        for start in range(0, len(images), size):
            for image in as_bytes(name, images[start : start + size]):
                count = len(self._numbers)
                numbers.append(self._numbers.setdefault(_checksum(image.data), count))
                if numbers[-1] == count:
                    self._bytes += image.data
        if len(self._numbers) > MAX_IMAGES:
            raise UserError(f"{name!r} has over {MAX_IMAGES:,} different images")
        return np.array(numbers, np.float32)

    def images(self) -> np.ndarray:
        return np.frombuffer(self._bytes, np.uint8).reshape(-1, *self.shape)


def as_bytes(name: str, images: np.ndarray) -> np.ndarray:
    if images.dtype != np.uint8 and (images.dtype.kind not in "iu" or images.min() < 0 or images.max() > 255):
        raise UserError(
            f"{name!r} holds images as {images.dtype}. Images must be whole numbers from 0 to 255; "
            "save them as uint8, after multiplying by 255 if they run from 0 to 1"
        )
    return np.ascontiguousarray(images, np.uint8)


def fingerprints(images: np.ndarray) -> np.ndarray:
    """A number for each that depends on its content alone, and that float64 holds exactly."""
    return np.array([int.from_bytes(_checksum(each.data)[:6]) for each in images], np.float64)


def without_images(observations: Any, images: Collection[int]) -> Any:
    """The other columns, of an array or a tensor."""
    if not images:
        return observations
    return observations[..., [column for column in range(observations.shape[-1]) if column not in images]]


def sketched(observations: np.ndarray, images: Images) -> np.ndarray:
    """With a few random projections in the place of each image, so that distances mean something."""
    parts = [without_images(observations, images)]
    for column, own in images.items():
        directions = np.random.default_rng(0).standard_normal((own[0].size, 8), np.float32)
        numbers, size = np.nan_to_num(observations[:, column]).astype(int), rows_at_once(own.shape[1:])
        chunks = np.split(numbers, range(size, len(numbers), size))
        parts.append(np.vstack([own[each].reshape(-1, len(directions)) @ directions for each in chunks]))
    return np.hstack(parts)


def _checksum(image: Any) -> bytes:
    return hashlib.sha256(image).digest()[:16]
