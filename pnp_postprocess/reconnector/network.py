"""The reconnector's architecture: a small residual U-Net for 2D images or volumes."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from pnp_postprocess.fbpd.scan import CHANNEL_OFFSET

# Per level. Volumes get one level less, which keeps the margin around their tiles small.
FEATURES = {2: (16, 32, 48, 64), 3: (16, 32, 64)}
INITIAL_LOGIT = -3.0  # most voxels are background


def _normalized(ndim: int, inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d if ndim == 2 else nn.Conv3d
    norm = nn.BatchNorm2d if ndim == 2 else nn.BatchNorm3d
    return nn.Sequential(
        conv(inputs, outputs, size, stride, (size - 1) // 2, bias=False), norm(outputs)
    )


class _Residual(nn.Module):
    def __init__(self, ndim: int, features: int) -> None:
        super().__init__()
        self.first = _normalized(ndim, features, features, 3)
        self.second = _normalized(ndim, features, features, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x).relu_()).add_(x).relu_()


class ReconnectorNet(nn.Module):
    """Maps an input probability `(batch, 1, ...)` to the logit of the whole structure.

    One that `sees_scan` takes a second channel, from `as_channel`, which is 0 without a scan.

    Most of the arithmetic sits below full resolution, where it is cheap. Batch normalization
    makes the output at a voxel depend on its surroundings alone, so tiles join exactly.
    """

    def __init__(self, ndim: int, features: Sequence[int], *, sees_scan: bool) -> None:
        super().__init__()
        self.ndim = ndim
        self.sees_scan = sees_scan
        self.features = tuple(features)
        conv = nn.Conv2d if ndim == 2 else nn.Conv3d
        upward = nn.ConvTranspose2d if ndim == 2 else nn.ConvTranspose3d
        levels = list(zip(features, features[1:], strict=False))
        self.stem = _normalized(ndim, 4 if sees_scan else 2, features[0], 3)
        self.down = nn.ModuleList(
            nn.Sequential(
                _normalized(ndim, fine, coarse, 2, 2), nn.ReLU(True), _Residual(ndim, coarse)
            )
            for fine, coarse in levels
        )
        self.bottom = _Residual(ndim, features[-1])
        self.up = nn.ModuleList(upward(coarse, fine, 2, 2) for fine, coarse in levels)
        self.merge = nn.ModuleList(_normalized(ndim, fine, fine, 3) for fine, _ in levels)
        self.head = conv(features[0], 1, 1)
        nn.init.constant_(self.head.bias, INITIAL_LOGIT)  # type: ignore[arg-type]

    @property
    def stride(self) -> int:
        """Shifting the input by a multiple of this shifts the output and changes nothing else."""
        return 2 ** len(self.down)

    @property
    def receptive_radius(self) -> int:
        """How far a stride-aligned block of the output looks beyond itself, in voxels."""
        radius = 1
        for level in range(1, len(self.down) + 1):  # the decoder, read backwards
            radius = -(-radius // 2) + (1 if level < len(self.down) else 2)
        for _ in self.down:
            radius = 2 * (radius + 2)
        return radius + 1

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        sizes = x.shape[2:]
        x = nn.functional.pad(x, [p for size in sizes[::-1] for p in (0, -size % self.stride)])
        # The square root lifts faint ridges, which show where a bridge should run.
        channels = [x[:, 0], x[:, 0].clamp_min(0).sqrt()]
        if self.sees_scan:
            has_scan = (x[:, 1] != 0).to(x.dtype)
            channels += [x[:, 1] - CHANNEL_OFFSET * has_scan, has_scan]
        x = torch.stack(channels, dim=-1).movedim(-1, 1).to(self.head.weight.dtype)
        skips = [self.stem(x).relu_()]
        for down in self.down:
            skips.append(down(skips[-1]))
        x = self.bottom(skips.pop())
        for up, merge in zip(self.up[::-1], self.merge[::-1], strict=True):
            x = merge(up(x).add_(skips.pop()).relu_()).relu_()
        unpadded = (..., *map(slice, sizes))
        return self.head(x)[unpadded]

    def fold_normalization(self) -> "ReconnectorNet":
        """Fold each batch normalization into its convolution, in place, for inference."""
        for block in list(self.eval().modules()):
            if isinstance(block, nn.Sequential) and isinstance(
                block[-1], nn.modules.batchnorm._BatchNorm
            ):
                block[0] = fuse_conv_bn_eval(block[0], block[1])  # type: ignore[type-var, arg-type]
                del block[1]
        return self
