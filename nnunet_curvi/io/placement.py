"""Bring two files onto one grid where their voxels coincide. Nothing is ever interpolated."""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from nnunet_curvi.io.discovery import TIFF_SUFFIXES, suffix_of
from nnunet_curvi.io.geometry import SAME_PLACE_VOXELS, Geometry
from nnunet_curvi.io.image import Image
from pnp_postprocess.core.errors import InputError

RESAMPLE = "Resample one onto the grid of the other."


def on_grid(image: Image, grid: Image) -> Image:
    """`image` with the shape and the axis order of `grid`. The result is not for writing.

    A segmentation may cover only a part of the grid. Any other file must cover just all of it.
    """
    _require_same_frame_of_reference(image, grid)
    same_shape = [n for n in image.shape if n > 1] == [n for n in grid.shape if n > 1]
    if same_shape and _agree_as_stored(image, grid):
        return image.reshaped(grid.shape)
    overlap = None if _is_tiff(image) or _is_tiff(grid) else _overlap(image.geometry, grid.geometry)
    if overlap is not None:
        coincide = math.prod(overlap.shape) == math.prod(image.shape) == math.prod(grid.shape)
        if coincide or image.segments:
            pixels = moved(image.pixels, image.geometry, grid.geometry)
            if not coincide and np.count_nonzero(pixels) < np.count_nonzero(image.pixels):
                raise InputError(
                    f"{image.path} has labels outside {grid.path}. Check that it belongs to that "
                    "image, and that the image is complete."
                )
            return replace(image, pixels=pixels, affine=grid.affine, nibabel_affine=None)
    if same_shape or image.segments:
        raise InputError(
            f"{image.path} and {grid.path} differ in origin, spacing or direction. {RESAMPLE}"
        )
    raise InputError(
        f"{image.path} has the shape {image.shape[::-1]}, but {grid.path} has "
        f"{grid.shape[::-1]}. {RESAMPLE}"
    )


def enclosing(segmentation: Image, other: Image) -> Image:
    """A grid that holds both: that of `other`, which is enlarged if it may be cropped as well."""
    overlap = _overlap(segmentation.geometry, other.geometry)
    if not other.segments or overlap is None or other.affine is None or len(other.shape) < 3:
        return other
    first = np.minimum(overlap.bounds[0], 0)
    shape = np.maximum(overlap.bounds[1], other.shape) - first
    affine = other.affine.copy()
    affine[:, 3] = affine @ [*first[::-1], 1]
    return replace(other, pixels=np.broadcast_to(np.uint8(0), (*shape, 1)), affine=affine)


def moved(pixels: np.ndarray, source: Geometry, target: Geometry) -> np.ndarray:
    """Turn, flip, pad and crop an array from one grid to another of the same lattice."""
    channels = pixels.shape[len(source.shape) :]
    overlap = _overlap(source, target)
    if overlap is None:  # there is no place to go by, and the arrays agree as stored
        return pixels.reshape(*target.shape, *channels)
    volume = pixels.reshape(*_as_volume(source.shape), *channels)
    turned = volume.transpose(*overlap.axes, *range(3, volume.ndim))
    placed = np.zeros((*_as_volume(target.shape), *channels), pixels.dtype)
    placed[overlap.target] = np.flip(turned, overlap.flipped)[overlap.source]
    return placed.reshape(*target.shape, *channels)


class _Overlap(NamedTuple):
    axes: list[int]  # the source's axis for each of the target's
    flipped: tuple[int, ...]  # the target's axes that run against the source's
    source: tuple[slice, ...]  # of the turned and flipped source
    target: tuple[slice, ...]
    bounds: tuple[np.ndarray, np.ndarray]  # of the whole source, in the target's indices

    @property
    def shape(self) -> list[int]:
        return [part.stop - part.start for part in self.target]


def _as_volume(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1, *shape)[-3:]


def _overlap(source: Geometry, target: Geometry) -> _Overlap | None:
    """None unless both grids are parts of one lattice."""
    if source.affine is None or target.affine is None:
        return None
    exact = (np.linalg.inv(target.affine) @ source.affine)[2::-1][:, [2, 1, 0, 3]]  # as (z, y, x)
    last = np.array(_as_volume(source.shape)) - 1
    axes = np.abs(exact[:, :3]).argmax(axis=1)
    signs = np.sign(exact[range(3), axes])
    rounded = np.c_[signs[:, None] * np.eye(3)[axes], np.rint(exact[:, 3])]
    corners = np.array([[*corner, 1] for corner in product(*zip([0] * 3, last, strict=True))])
    if len(set(axes)) < 3 or np.abs(corners @ (exact - rounded).T).max() > SAME_PLACE_VOXELS:
        return None
    first = (corners @ rounded.T).min(axis=0).astype(int)
    starts = np.clip(first, 0, _as_volume(target.shape))
    stops = np.clip(first + last[axes] + 1, 0, _as_volume(target.shape))
    skipped = np.maximum(-first, 0)
    return _Overlap(
        axes.tolist(),
        tuple(np.flatnonzero(signs < 0).tolist()),
        tuple(map(slice, skipped, skipped + stops - starts)),
        tuple(map(slice, starts, stops)),
        (first, first + last[axes] + 1),
    )


def _is_tiff(image: Image) -> bool:
    return suffix_of(image.path) in TIFF_SUFFIXES


def _agree_as_stored(one: Image, other: Image) -> bool:
    """Whether equal indices mean equal places, for all that the headers tell."""
    if one.has_only_spacing or other.has_only_spacing:
        return True
    if not one.geometry.lies_apart_from(other.geometry):
        return True
    # nnU-Net's nibabel readers write a prediction with nibabel's view of the scan's header.
    return (
        one.nibabel_affine is not None
        and other.nibabel_affine is not None
        and not Geometry(one.shape, one.nibabel_affine).lies_apart_from(
            Geometry(other.shape, other.nibabel_affine)
        )
    )


def _require_same_frame_of_reference(one: Image, other: Image) -> None:
    """Positions in two DICOM objects can be compared only within one frame of reference."""
    if one.dicom is None or other.dicom is None or not (one.segments or other.segments):
        return
    for keyword in ("FrameOfReferenceUID", "StudyInstanceUID"):
        ours, theirs = (image.dicom.identifier(keyword) for image in (one, other) if image.dicom)
        if ours and theirs:
            if ours != theirs:
                raise InputError(
                    f"{one.path} and {other.path} belong to different scans: their {keyword} "
                    "differs. Check the names that pair them."
                )
            return
