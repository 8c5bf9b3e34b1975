"""An SSL convolution beside a network's own features, in place of none of them."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from nnunet_curvi.ssl.geometry import Directions, strip_geometry
from nnunet_curvi.ssl.layers import SSLConv2d, SSLConv3d


class SSLBranch(nn.Module):
    """`x + expand(activation(norm(SSL(reduce(x)))))`, which starts as `x` exactly.

    Args:
        kernel_size: of the convolutions that made `x`. A flat one keeps the strips in its plane.
        width: the SSL convolution's input channels. Its outputs are as many, rounded up to a
            whole number per strip.
        options: passed to the `SSLConv`.

    >>> import torch
    >>> x = torch.randn(1, 64, 8, 8)
    >>> torch.equal(SSLBranch(64, (3, 3), width=32)(x), x)
    True
    """

    def __init__(
        self,
        channels: int,
        kernel_size: Sequence[int],
        *,
        width: int,
        directions: Directions = "xyzw",
        **options: Any,
    ) -> None:
        super().__init__()
        conv, ssl, norm = (
            (nn.Conv2d, SSLConv2d, nn.InstanceNorm2d)
            if len(kernel_size) == 2
            else (nn.Conv3d, SSLConv3d, nn.InstanceNorm3d)
        )
        outputs = width + -width % len(strip_geometry(tuple(kernel_size), directions).along)
        self.reduce = conv(channels, width, 1, bias=False)
        self.ssl = ssl(
            width, outputs, kernel_size, bias=False, directions=directions, narrow=True, **options
        )
        self.norm = norm(outputs, affine=True)
        self.activation = nn.LeakyReLU(inplace=True)
        self.expand = conv(outputs, channels, 1, bias=False)
        nn.init.zeros_(self.expand.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.expand(self.activation(self.norm(self.ssl(self.reduce(x)))))
