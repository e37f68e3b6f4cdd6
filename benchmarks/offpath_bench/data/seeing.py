"""Observations that number their images, as networks and estimators take them."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from offpath_bench.data.logs.images import Images, rows_at_once, without_images
from offpath_bench.support.streams import CPU, seeded
from offpath_bench.tasks.spaces import image_key

MAX_COMPONENTS, ENOUGH_VARIANCE = 64, 0.99
# A component this many times the weakest that was found is no noise, however little variance it holds.
ABOVE_NOISE, ROUNDING = 1.5, 1e-4
MAX_SAMPLE, MAX_SAMPLE_VALUES = 2000, 20_000_000


def as_tensors(images: Images) -> dict[int, Tensor]:
    return {column: torch.from_numpy(each) for column, each in images.items()}


def with_images(rows: TensorDictBase, images: Mapping[int, Tensor]) -> TensorDictBase:
    """Each image gets an entry of its own, under "next" too. "observation" keeps the other columns."""
    if not images:
        return rows
    rows = rows.copy()
    for own in (rows, *([rows["next"]] if "next" in rows else [])):
        numbered = own["observation"]
        for place, (column, stored) in enumerate(sorted(images.items())):
            own[image_key(place)] = stored[numbered[..., column].long().to(stored.device)].to(numbered.device)
        own["observation"] = without_images(numbered, images)
    return rows


def in_parts(rows: TensorDictBase, images: Images, size: int) -> Iterator[TensorDictBase]:
    """`with_images`, for at most `size` rows at a time."""
    size, tensors = (
        min([size, *(rows_at_once(each.shape[1:]) for each in images.values())]),
        as_tensors(images),
    )
    return (with_images(part, tensors) for part in rows.split(size))


class Components:
    """The principal components of each column's images, which stand for them in estimates."""

    def __init__(self, observations: np.ndarray, images: Images) -> None:
        self.bases: dict[int, tuple[Tensor, Tensor, float]] = {}
        # The least share of any column's variance that they hold.
        self.share = 1.0
        for column, own in images.items():
            count = min(
                len(observations), MAX_SAMPLE, max(MAX_SAMPLE_VALUES // own[0].size, 2 * MAX_COMPONENTS)
            )
            rows = np.random.default_rng(0).choice(len(observations), count, replace=False)
            sample = _flat(own[observations[rows, column].astype(int)])
            mean = sample.mean(0)
            total = sample.sub_(mean).square().sum().item()
            with seeded(0, CPU):
                _, sizes, directions = torch.svd_lowrank(sample, min(2 * MAX_COMPONENTS, count), niter=4)
            shares = sizes.square().cumsum(0) / total if total else torch.ones(1)
            distinct = int((sizes > max(ABOVE_NOISE * sizes[-1], ROUNDING * sizes[0])).sum())
            kept = min(max(int((shares < ENOUGH_VARIANCE).sum()) + 1, distinct), len(shares), MAX_COMPONENTS)
            self.share = min(self.share, shares[kept - 1].item())
            self.bases[column] = mean, directions[:, :kept], (total / count) ** 0.5

    @property
    def caveats(self) -> list[str]:
        text = (
            f"the estimates see each image only by principal components, which hold {self.share:.0%} of its "
            "variance. If the rest bears on the actions and the rewards, they are biased"
        )
        return [text] if self.bases else []

    def vectors(self, observations: np.ndarray, images: Images) -> Tensor:
        """The other columns, and for each image its components and its distance from what they span."""
        parts = [torch.tensor(without_images(observations, images))]
        for column, (mean, directions, spread) in self.bases.items():
            numbers, places = np.unique(observations[:, column].astype(int), return_inverse=True)
            found, size = [], rows_at_once(mean.shape)
            for chunk in np.split(numbers, range(size, len(numbers), size)):
                centred = _flat(images[column][chunk]).sub_(mean)
                along = centred @ directions
                # Without a floor, rounding alone would make a column that varies.
                apart = (centred - along @ directions.T).norm(dim=-1, keepdim=True).clamp(min=spread / 100)
                found.append(torch.cat([along, apart], -1))
            parts.append(torch.cat(found)[places])
        return torch.cat(parts, -1)


def _flat(images: np.ndarray) -> Tensor:
    return torch.from_numpy(images).flatten(1) / 255
