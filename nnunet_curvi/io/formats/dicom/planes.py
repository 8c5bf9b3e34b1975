"""The place of each DICOM frame in the patient, and the regular grid that frames lie on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nnunet_curvi.io.dicom_files import value_of
from nnunet_curvi.io.geometry import LPS_TO_RAS
from pnp_postprocess.core.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

SAME_POSITION_MM = 1e-3
# Headers round their numbers, so a frame may lie this far from its place on the grid.
ROUNDING_VOXELS = 0.1


@dataclass(frozen=True, repr=False)  # a header's repr names the patient
class Frame:
    header: "Dataset"
    index: int  # among the frames of its file

    def get(self, group: str, keyword: str) -> Any:
        """An attribute, which a multi-frame file keeps in a functional group. None if absent."""
        for groups in self._functional_groups:
            if found := groups.get(group):
                return value_of(found[0], keyword)
        return value_of(self.header, keyword)

    @cached_property
    def _functional_groups(self) -> list["Dataset"]:
        own = self.header.get("PerFrameFunctionalGroupsSequence") or []
        shared = self.header.get("SharedFunctionalGroupsSequence") or []
        return [*own[self.index : self.index + 1], *shared]

    @cached_property
    def position(self) -> tuple[float, ...]:
        return self._numbers("PlanePositionSequence", "ImagePositionPatient")

    @cached_property
    def orientation(self) -> tuple[float, ...]:
        return self._numbers("PlaneOrientationSequence", "ImageOrientationPatient")

    @cached_property
    def pixel_spacing(self) -> tuple[float, ...]:
        """Between rows, then between columns."""
        return self._numbers("PixelMeasuresSequence", "PixelSpacing")

    def _numbers(self, group: str, keyword: str) -> tuple[float, ...]:
        return tuple(map(float, self.get(group, keyword) or ()))

    @property
    def declared_step(self) -> float | None:
        """The distance to the next slice, as far as the header tells."""
        keywords = ("SpacingBetweenSlices", "SliceThickness")
        steps = (self.get("PixelMeasuresSequence", keyword) for keyword in keywords)
        return next((abs(float(step)) for step in steps if step), None)

    @property
    def is_placed(self) -> bool:
        return bool(self.position and self.orientation and self.pixel_spacing)


def frames_of(header: "Dataset") -> list[Frame]:
    return [Frame(header, index) for index in range(int(value_of(header, "NumberOfFrames") or 1))]


def planar_affine(frame: Frame) -> np.ndarray | None:
    """For a 2D image. `ImagerPixelSpacing` is not used: it is magnified, at the detector."""
    if not frame.pixel_spacing:
        return None
    return LPS_TO_RAS @ np.diag([*frame.pixel_spacing[::-1], 1, 1])


class Stack:
    """Parallel frames of one size, each straight above the other.

    Attributes:
        heights: of each frame above the lowest, in mm along the normal, as ITK orders slices.
    """

    def __init__(self, frames: Sequence[Frame], path: Path) -> None:
        sizes = {(value_of(f.header, "Rows"), value_of(f.header, "Columns")) for f in frames}
        directions = np.array([f.orientation for f in frames]).reshape(-1, 2, 3)
        spacings = np.array([f.pixel_spacing for f in frames])[:, ::-1]
        axes = directions * spacings[..., None]
        tolerance = ROUNDING_VOXELS * spacings.min()
        if len(sizes) > 1 or np.ptp(axes, axis=0).max() * max(*sizes.pop()) > tolerance:
            raise InputError(
                f"{path} holds slices that differ in orientation, size or pixel spacing. Keep "
                "only the slices of one volume there."
            )
        self._axes = axes[0]
        normal = np.cross(*self._axes)
        self._normal = normal / np.linalg.norm(normal)
        positions = np.array([frame.position for frame in frames])
        self._origin = positions[(positions @ self._normal).argmin()]
        offsets = positions - self._origin
        self.heights = offsets @ self._normal
        sideways = np.linalg.norm(offsets - np.outer(self.heights, self._normal), axis=1).max()
        if sideways > tolerance:
            raise InputError(
                f"{path} has a gantry tilt of "
                f"{np.degrees(np.arctan2(sideways, self.heights.max())):.1f} degrees: its slices "
                "do not lie straight above each other. Export a reconstruction without tilt, or "
                "resample it, as dcm2niix does."
            )

    @property
    def gaps(self) -> np.ndarray:
        """Between neighbouring frames, from the lowest up."""
        return np.diff(np.sort(self.heights))

    def fits(self, step: float) -> bool:
        """Whether every frame lies a whole number of steps above the lowest."""
        steps = self.heights / step
        return bool(np.abs(steps - np.rint(steps)).max() <= ROUNDING_VOXELS)

    def affine(self, step: float) -> np.ndarray:
        affine = np.eye(4)
        affine[:3] = np.column_stack([*self._axes, step * self._normal, self._origin])
        return LPS_TO_RAS @ affine
