"""Look at a box of a volume along one axis, and draw what is seen. A 2D image is one slice."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import PIL.Image
from nibabel.orientations import io_orientation
from scipy import ndimage

from nnunet_curvi.io.geometry import Geometry
from nnunet_curvi.report.page import Picture
from pnp_postprocess.core.grid import as_triple, true_indices

LARGEST_EDGE = 720  # pixels
JPEG_QUALITY = 70
FARTHEST_BRIGHTNESS = 0.55
RIM_SHADE = 0.3  # how much darker a surface is where it turns away from the viewer
SHADES = 16  # few shades compress well
# By name: the axes along which one looks, goes down and goes right, as radiologists are used to.
# An axis is 0 to 2 for right, anterior and superior; it runs backwards where its sign is -1.
PATIENT_VIEWS = {
    "axial": ((2, 1, 0), (1, -1, -1), "RLAP"),
    "coronal": ((1, 2, 0), (-1, -1, -1), "RLSI"),
    "sagittal": ((0, 2, 1), (1, -1, -1), "APSI"),
}
ARRAY_VIEWS = {"along z": (0, 1, 2), "along y": (1, 0, 2), "along x": (2, 0, 1)}

Box = tuple[slice, ...]


@dataclass(frozen=True)
class View:
    name: str
    axes: tuple[int, ...]  # of the array: away from the viewer, down, and to the right
    signs: tuple[int, ...]
    sides: str  # as in `Picture`
    spacing: np.ndarray  # in the array's order
    unit: str
    box: Box

    @staticmethod
    def all_of(geometry: Geometry, in_patient: bool) -> list["View"]:
        """One view of a 2D image or a single slice, and three of a volume."""
        shape = (1, *geometry.shape)[-3:]
        spacing = as_triple(geometry.spacing, geometry.spacing.min())
        common = (spacing, geometry.unit, tuple(slice(0, size) for size in shape))
        views = [View(name, axes, (1, 1, 1), "", *common) for name, axes in ARRAY_VIEWS.items()]
        if 1 in shape:
            return [views[shape.index(1)]]
        if not in_patient or geometry.affine is None:
            return views
        directions, forwards = io_orientation(geometry.affine)[::-1].astype(int).T
        views = []
        for name, (wanted, signs, sides) in PATIENT_VIEWS.items():
            axes = np.argsort(directions)[list(wanted)]
            views.append(View(name, tuple(axes), tuple(forwards[axes] * signs), sides, *common))
        return views

    @property
    def size(self) -> np.ndarray:
        """The box's depth, height and width, in the spacing's unit."""
        lengths = np.array([side.stop - side.start for side in self.box]) * self.spacing
        return lengths[list(self.axes)]

    def within(self, box: Box) -> "View":
        return replace(self, box=box)

    def turn(self, volume: np.ndarray) -> np.ndarray:
        """The box as `(depth, rows, columns)`, without a copy."""
        return volume[self.box].transpose(self.axes)[tuple(np.s_[::sign] for sign in self.signs)]

    def nearest(self, codes: np.ndarray, shrink: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """For each pixel the first non-zero code that the viewer meets, and its depth in voxels.

        A pixel covers `shrink` voxels each way. Among equally near codes, the highest shows.
        """
        depth, height, width = self.turn(codes).shape
        boxed = codes[self.box]
        voxels = true_indices(boxed)
        along, rows, columns = (
            voxels[:, axis] if sign > 0 else boxed.shape[axis] - 1 - voxels[:, axis]
            for axis, sign in zip(self.axes, self.signs, strict=True)
        )
        ranks = np.zeros((-(-height // shrink), -(-width // shrink)), np.int64)
        rank = (depth - along) << 32 | boxed[tuple(voxels.T)].astype(np.int64)
        np.maximum.at(ranks, (rows // shrink, columns // shrink), rank)
        return ranks & 0xFFFFFFFF, depth - (ranks >> 32)

    def draw(
        self,
        codes: np.ndarray,
        colours: np.ndarray,
        markers: Mapping[str, np.ndarray] | None = None,
        on_top: np.ndarray | None = None,
    ) -> Picture:
        """The surface of a volume of codes, brighter where it is nearer.

        Args:
            colours: RGB by code.
            markers: the voxels at which to put a name.
            on_top: further codes, which show through everything in front of them.
        """
        depth, *shape = self.turn(codes).shape
        shrink = -(-max(shape) // LARGEST_EDGE)
        seen, depths = self.nearest(codes, shrink)
        brightness = 1 - (1 - FARTHEST_BRIGHTNESS) * depths / depth
        if depth > 1:
            drop = (ndimage.maximum_filter(depths, 3) - depths) * self.spacing[self.axes[0]]
            brightness *= 1 - RIM_SHADE * np.minimum(drop / (3 * self.spacing.max()), 1)
        if on_top is not None:
            over = self.nearest(on_top, shrink)[0]
            seen, brightness = np.where(over, over, seen), np.where(over, 1, brightness)
        picture = self.flat(seen, colours, np.rint(brightness * SHADES) / SHADES)
        picture["markers"] = self.markers(markers or {})
        return picture

    def flat(self, codes: np.ndarray, colours: np.ndarray, brightness: Any = 1.0) -> Picture:
        """A picture of codes that are already `(rows, columns)`."""
        rgb = colours[codes] * (brightness * (codes != 0))[..., None]
        rgba = np.dstack([rgb, 255 * (codes != 0)]).astype(np.uint8)
        overlay = _data_url(PIL.Image.fromarray(rgba), "webp", lossless=True, method=0, quality=20)
        return {**self.frame(), "overlay": overlay}

    def frame(self) -> Picture:
        _, height, width = self.size.tolist()
        return {
            "aspect": round(width / height, 3),
            "width": f"{float(f'{width:.3g}'):g} {self.unit}",
            "sides": self.sides,
        }

    def markers(self, voxels: Mapping[str, np.ndarray]) -> list[tuple[str, float, float]]:
        """As in `Picture`, for those of the named voxels that are in the box."""
        starts, stops = np.array([(side.start, side.stop) for side in self.box]).T
        markers = []
        for name, voxel in voxels.items():
            shares = ((voxel + 0.5 - starts) / (stops - starts))[list(self.axes)]
            if ((shares > 0) & (shares < 1)).all():
                _, y, x = np.where(np.array(self.signs) > 0, shares, 1 - shares).round(4).tolist()
                markers.append((name, x, y))
        return markers


def grey_picture(pixels: np.ndarray, window: np.ndarray) -> str:
    """A background that is black at the window's first value and white at its second."""
    scaled = (np.nan_to_num(pixels.astype(np.float32)) - window[0]) / (np.ptp(window) or 1)
    bitmap = PIL.Image.fromarray((255 * scaled.clip(0, 1)).astype(np.uint8))
    bitmap.thumbnail((LARGEST_EDGE, LARGEST_EDGE))
    is_small = pixels.size < 100**2  # a close-up, in which JPEG's blocks would show
    return _data_url(bitmap, "png") if is_small else _data_url(bitmap, "jpeg", quality=JPEG_QUALITY)


def _data_url(bitmap: PIL.Image.Image, kind: str, **options: Any) -> str:
    file = io.BytesIO()
    bitmap.save(file, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
