"""The default network for an image."""

import torch
from torch import Tensor, nn
from torchrl.modules import ConvNet

from offpath.modules.specs import Feature, channels_first

IMAGE_WIDTH = 256
# The channels, kernels and strides of DQN's layers (Mnih et al. 2015), and lighter ones for small images.
LARGE, SMALL, LARGE_SIDE = ([32, 64, 64], [8, 4, 3], [4, 2, 1]), ([16, 32], [6, 3], [3, 2]), 64


class ImageNetwork(nn.Module):
    """From images as they are stored, under any batch dimensions, to `IMAGE_WIDTH` numbers each."""

    def __init__(self, image: Feature) -> None:
        super().__init__()
        channels, height, width = channels_first(image.shape)
        cells, kernels, strides = LARGE if min(height, width) >= LARGE_SIDE else SMALL
        for kernel, stride in zip(kernels, strides, strict=True):
            height, width = ((side - kernel) // stride + 1 for side in (height, width))
        self.image = image
        self.layers = nn.Sequential(
            ConvNet(
                channels, num_cells=cells, kernel_sizes=kernels, strides=strides, activation_class=nn.ReLU
            ),
            nn.Linear(cells[-1] * height * width, IMAGE_WIDTH),
            nn.LayerNorm(IMAGE_WIDTH),
            nn.ReLU(),
        )

    def forward(self, value: Tensor, dtype: torch.dtype) -> Tensor:
        encoded = self.layers(as_images(self.image, value, dtype))
        return encoded.reshape(*value.shape[: -len(self.image.shape)], IMAGE_WIDTH)


def as_images(image: Feature, value: Tensor, dtype: torch.dtype) -> Tensor:
    """[N, channels, height, width], with bytes scaled to run from 0 to 1."""
    if value.shape[-len(image.shape) :] != image.shape:
        raise ValueError(f"{image.key!r} has shape {tuple(value.shape)}; its spec has {image.shape}")
    if image.dtype == torch.uint8 and value.is_floating_point():
        raise ValueError(f"{image.key!r} holds {value.dtype}; its spec has uint8, from 0 to 255")
    images = value.reshape(-1, *image.shape).to(dtype)
    if len(image.shape) == 2:
        images = images.unsqueeze(1)
    elif image.shape != channels_first(image.shape):
        images = images.permute(0, 3, 1, 2)
    return images / 255 if image.dtype == torch.uint8 else images
