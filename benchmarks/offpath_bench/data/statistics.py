"""The statistics by which observations are standardised."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

# A column that varies less than this, or than this share of its size, is constant but for rounding.
MIN_STD, MIN_RELATIVE_STD = 1e-12, 1e-6


@dataclass(frozen=True)
class Statistics:
    mean: Tensor
    std: Tensor

    @classmethod
    def of(cls, observations: Tensor) -> Self:
        if not observations.shape[1]:
            return cls(observations[0], observations[0])
        std, mean = torch.std_mean(observations, dim=0, correction=0)
        # A constant column is left unscaled, so that a change in it at test time is not blown up.
        return cls(mean, torch.where(std < MIN_STD + MIN_RELATIVE_STD * mean.abs(), 1, std))
