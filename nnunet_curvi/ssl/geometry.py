"""Where the taps of an SSL convolution lie before they move."""

import itertools
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, get_args

import numpy as np

Directions = Literal["xy", "zw", "xyzw"]


@dataclass(frozen=True)
class Geometry:
    """Integer steps in `(z, y, x)`; a 2D image is a volume of one slice."""

    along: np.ndarray  # (strips, 3): from one tap of a strip to the next
    across: np.ndarray  # (strips, 1 or 2, 3): the perpendicular directions in which taps move
    stencil: np.ndarray  # (9 or 27, 3): the plain kernel that predicts the shape

    @property
    def stencil_size(self) -> list[int]:
        return (2 * self.stencil.max(axis=0) + 1).tolist()


@cache
def strip_geometry(kernel_size: tuple[int, ...], directions: str) -> Geometry:
    """The strips that replace a kernel of size 3x3, 3x3x3, or 3x3x3 with one axis of 1.

    As in the paper, "xy" names the strips along the axes and "zw" the diagonal ones. A plane has
    two of each. A volume has three axes and the two diagonals of each of its three planes.
    """
    if directions not in get_args(Directions):
        raise ValueError(f"directions must be one of {get_args(Directions)}, not {directions!r}")
    if not can_replace(kernel_size):
        raise ValueError(f"strips replace 3x3, 3x3x3 and 1x3x3 kernels, not {kernel_size}")
    sizes = (1, *kernel_size)[-3:]
    axes = [step for step, size in zip(np.eye(3, dtype=np.int64), sizes, strict=True) if size == 3]

    def axes_but(*used: int) -> list[np.ndarray]:
        return [axis for i, axis in enumerate(axes) if i not in used]

    strips = []
    if "xy" in directions:
        strips += [(axes[i], axes_but(i)) for i in reversed(range(len(axes)))]
    if "zw" in directions:
        for (i, j), sign in itertools.product(itertools.combinations(range(len(axes)), 2), (1, -1)):
            strips.append((axes[j] + sign * axes[i], [axes[i] - sign * axes[j], *axes_but(i, j)]))
    return Geometry(
        along=np.array([along for along, _ in strips]),
        across=np.array([across for _, across in strips]),
        stencil=np.array(list(itertools.product(*(range(-(s // 2), s // 2 + 1) for s in sizes)))),
    )


class Strip(NamedTuple):
    """A strip in the copy of the input that is sheared so that its taps move along axes.

    Voxel `v` lies at `v + shear @ v` in the copy, modulo the size of the axis that `wraps`.
    """

    shear: tuple[tuple[int, ...], ...]
    wraps: tuple[bool, ...]
    sheared_along: tuple[int, ...]
    sheared_across: tuple[tuple[int, ...], ...]


def sheared_strips(kernel_size: tuple[int, ...], directions: str) -> tuple[Strip, ...]:
    """The strips of `strip_geometry` on the kernel's own axes, as numbers that compilers fold."""
    geometry = strip_geometry(kernel_size, directions)
    ndim = len(kernel_size)
    strips = []
    for along, across in zip(geometry.along[:, -ndim:], geometry.across[..., -ndim:], strict=True):
        shear = np.zeros((ndim, ndim), int)
        if np.count_nonzero(along) == 2:
            first, second = np.flatnonzero(along)
            shear[second, first] = -across[0, second] * across[0, first]
        strips.append(
            Strip(
                shear=tuple(map(tuple, shear.tolist())),
                wraps=tuple(bool(row.any()) for row in shear),
                sheared_along=tuple((along + shear @ along).tolist()),
                sheared_across=tuple(map(tuple, (across + across @ shear.T).tolist())),
            )
        )
    return tuple(strips)


def can_replace(kernel_size: tuple[int, ...]) -> bool:
    return sorted(kernel_size) in ([3, 3], [1, 3, 3], [3, 3, 3])


def output_shape(shape: tuple[int, ...], stride: tuple[int, ...] | list[int]) -> tuple[int, ...]:
    return tuple((size + step - 1) // step for size, step in zip(shape, stride, strict=True))
