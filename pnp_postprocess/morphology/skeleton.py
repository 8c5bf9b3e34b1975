"""Centerlines by thinning, in two ways that share their test of a voxel's neighbourhood."""

import numpy as np

from pnp_postprocess.core.compiled import kernel
from pnp_postprocess.core.grid import flat_offsets

# A 3x3x3 neighbourhood is 27 bits: bit 9z + 3y + x.
_Z, _Y, _X = np.indices((3, 3, 3))
_DISTANCE = abs(_Z - 1) + abs(_Y - 1) + abs(_X - 1)


def _bits(where: np.ndarray) -> int:
    return int((1 << np.flatnonzero(where)).sum())


NOT_LEFT = _bits(_X > 0)
NOT_RIGHT = _bits(_X < 2)
NOT_TOP = _bits(_Y > 0)
NOT_BOTTOM = _bits(_Y < 2)
FACES = _bits(_DISTANCE == 1)
FACES_AND_EDGES = _bits((_DISTANCE == 1) | (_DISTANCE == 2))

# A ribbon is two voxels wide and one thick. At its end, a voxel has at most three neighbours.
RIBBON_NEIGHBOURS = 3
RIBBON_LOSS = 4  # the voxels that one pass may take from a ribbon that is to be kept


@kernel()
def _along_x(bits: int) -> int:
    return bits | (bits & NOT_RIGHT) << 1 | (bits & NOT_LEFT) >> 1


@kernel()
def _along_y(bits: int) -> int:
    return bits | (bits & NOT_BOTTOM) << 3 | (bits & NOT_TOP) >> 3


@kernel()
def _flood(seeds: int, within: int, diagonally: bool) -> int:
    """All of `within` that is connected to the lowest bit of `seeds`."""
    flooded = seeds & -seeds
    previous = 0
    while flooded != previous:
        previous = flooded
        if diagonally:
            flat = _along_y(_along_x(flooded))
            flooded = (flat | flat << 9 | flat >> 9) & within
        else:
            flooded = (_along_x(flooded) | _along_y(flooded) | flooded << 9 | flooded >> 9) & within
    return flooded


@kernel()
def _neighbours(labels: np.ndarray, at: int, offsets: np.ndarray, bits: np.ndarray) -> int:
    """The bits of the neighbours that have the voxel's label."""
    same = 0
    for k in range(len(offsets)):
        same |= bits[k] * (labels[at + offsets[k]] == labels[at])
    return same


@kernel()
def _is_removable(same: int) -> bool:
    """Whether a voxel is not the tip of a line, and its removal changes no topology."""
    if same & (same - 1) == 0 or _flood(same, same, True) != same:
        return False
    open_faces = ~same & FACES
    return open_faces != 0 and open_faces & ~_flood(open_faces, ~same & FACES_AND_EDGES, False) == 0


@kernel()
def _thin(
    labels: np.ndarray, voxels: np.ndarray, offsets: np.ndarray, bits: np.ndarray, faces: np.ndarray
) -> None:
    outermost = np.empty_like(voxels)
    while True:
        for face in faces:
            count = 0
            for at in voxels:
                # Something must lie behind it, or a thin sheet would unravel from its edge.
                exposed = labels[at + face] != labels[at] and labels[at - face] == labels[at]
                if exposed and labels[at] and _is_removable(_neighbours(labels, at, offsets, bits)):
                    outermost[count] = at
                    count += 1
            for at in outermost[:count]:
                if _is_removable(_neighbours(labels, at, offsets, bits)):
                    labels[at] = 0
        left = voxels[labels[voxels] != 0]
        if len(left) == len(voxels):
            return
        voxels = left


def _voxels_to_thin(padded: np.ndarray, anchors: np.ndarray | None) -> np.ndarray:
    voxels = np.flatnonzero(padded)
    if anchors is None:
        return voxels
    return voxels[~np.isin(voxels, np.ravel_multi_index(tuple(anchors.T + 1), padded.shape))]


def skeletonize(labels: np.ndarray, anchors: np.ndarray | None = None) -> np.ndarray:
    """The centerline of a 2D or 3D mask, or of each non-zero label, as one boolean array.

    It keeps every component and every loop of every label, and the voxels `anchors`.

    >>> int(skeletonize(np.ones((4, 4, 40), bool)).sum()) > 30
    True
    """
    padded = np.ascontiguousarray(
        np.pad(labels.view(np.uint8) if labels.dtype == bool else labels, 1)
    )
    offsets = flat_offsets(padded.shape)
    places = np.flatnonzero((_DISTANCE > 0) & ((_Z == 1) | (labels.ndim == 3)))
    faces = offsets[_DISTANCE.ravel()[places] == 1]
    opposite_pairs = np.stack([faces, faces[::-1]], axis=1)[: labels.ndim].ravel()
    _thin(
        padded.reshape(-1), _voxels_to_thin(padded, anchors), offsets, 1 << places, opposite_pairs
    )
    return padded[(slice(1, -1),) * labels.ndim] != 0


@kernel()
def _count_bits(bits: int) -> int:
    count = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count


@kernel()
def _thin_as_lee(
    mask: np.ndarray,
    voxels: np.ndarray,
    offsets: np.ndarray,
    bits: np.ndarray,
    faces: np.ndarray,
    speeds: np.ndarray,
    keep_ribbons: bool,
) -> None:
    """During a pass, a voxel taken from a ribbon holds 1 plus its place in the run of those."""
    outermost = np.empty_like(voxels)
    rounds = 0
    stalled = False
    while True:
        rounds += 1
        for side, face in enumerate(faces):
            is_due = int(rounds * speeds[side] + 0.5) > int((rounds - 1) * speeds[side] + 0.5)
            if not (is_due or stalled):
                continue
            count = 0
            for at in voxels:
                exposed = mask[at] and not mask[at + face]
                if exposed and _is_removable(_neighbours(mask, at, offsets, bits)):
                    outermost[count] = at
                    count += 1
            for at in outermost[:count]:
                same = _neighbours(mask, at, offsets, bits)
                if _flood(same, same, True) != same:
                    continue
                if not keep_ribbons or _count_bits(same) > RIBBON_NEIGHBOURS:
                    mask[at] = 0
                    continue
                place = 1
                for offset in offsets:
                    place = max(place, mask[at + offset])
                if same and place <= RIBBON_LOSS:
                    mask[at] = 1 + place
            for at in outermost[:count]:
                mask[at] = mask[at] == 1
        left = voxels[mask[voxels] != 0]
        if stalled and len(left) == len(voxels):
            return
        stalled = len(left) == len(voxels)
        voxels = left


def lee_skeleton(
    mask: np.ndarray,
    anchors: np.ndarray | None = None,
    *,
    spacing: np.ndarray | None = None,
    keep_ribbons: bool = False,
) -> np.ndarray:
    """The thinning of a volume by Lee, Kashyap and Chu (1994), voxel for voxel as in scikit-image.

    In a thick vessel it grows far fewer side branches than `skeletonize`. But it erases small
    components, and vessels of even width that run along an axis, unless `keep_ribbons` is set.
    With a `spacing`, coarse axes are thinned less often, so that all walls move in at one speed.
    The voxels `anchors` stay.

    >>> bar = np.ones((4, 4, 40), bool)
    >>> int(lee_skeleton(bar).sum()), int(lee_skeleton(bar, keep_ribbons=True).sum()) > 30
    (0, True)
    """
    padded = np.ascontiguousarray(np.pad(mask.astype(bool, copy=False), 1))
    z, y, x = padded.strides
    speeds = np.ones(3) if spacing is None else spacing.min() / spacing
    _thin_as_lee(
        padded.view(np.uint8).reshape(-1),
        _voxels_to_thin(padded, anchors),
        flat_offsets(padded.shape),
        1 << np.flatnonzero(_DISTANCE),
        np.array([-y, y, x, -x, z, -z]),
        speeds[[1, 1, 2, 2, 0, 0]],
        keep_ribbons,
    )
    return padded[1:-1, 1:-1, 1:-1]
