"""Put SSL convolutions into an existing model."""

from collections.abc import Collection
from typing import Any, TypeVar

from torch import nn

from nnunet_curvi.ssl.geometry import can_replace
from nnunet_curvi.ssl.layers import SSLConv2d, SSLConv3d

Model = TypeVar("Model", bound=nn.Module)


def _is_replaceable(module: Any) -> bool:
    return (
        isinstance(module, nn.Conv2d | nn.Conv3d)
        # A subclass with a forward pass of its own does more than convolve.
        and type(module).forward in (nn.Conv2d.forward, nn.Conv3d.forward)
        and can_replace(module.kernel_size)
        and module.padding in ("same", tuple(size // 2 for size in module.kernel_size))
        and module.groups == 1
        and set(module.dilation) == {1}
    )


def use_ssl_convs(
    model: Model, *, within: Collection[nn.Module] | None = None, **options: Any
) -> Model:
    """Replace each padded 3x3, 1x3x3 or 3x3x3 convolution of `model` by a new SSL one, in place.

    Grouped, dilated and unpadded convolutions stay. A convolution that the model holds under
    several names is replaced by one layer. Make the optimizer afterwards.

    Args:
        within: submodules to which the change is confined.
        options: passed to each `SSLConv`.

    >>> use_ssl_convs(nn.Sequential(nn.Conv2d(1, 8, 3, padding=1)))[0].length
    9
    """
    replacements: dict[nn.Module, nn.Module] = {}
    for part in [model] if within is None else within:
        conv: Any
        for conv in filter(_is_replaceable, part.modules()):
            layer = SSLConv2d if isinstance(conv, nn.Conv2d) else SSLConv3d
            new = layer(
                conv.in_channels,
                conv.out_channels,
                conv.kernel_size,
                conv.stride,
                bias=conv.bias is not None,
                **options,
            )
            replacements[conv] = new.to(conv.weight).train(conv.training)
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if name and module in replacements:
            model.set_submodule(name, replacements[module])
    return replacements.get(model, model)  # type: ignore[return-value]
