"""A mask's centerline, divided into branches that run between junctions and free ends."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
from scipy import ndimage

from pnp_postprocess.core.errors import InputError
from pnp_postprocess.core.orientation import CanonicalOrientation
from pnp_postprocess.morphology.branch_graph import branch_graph, junction_clusters, path_from
from pnp_postprocess.morphology.components import component_voxels, label_components
from pnp_postprocess.morphology.graph import CenterlineGraph
from pnp_postprocess.morphology.pruning import Pruning
from pnp_postprocess.morphology.shape import cross_section
from pnp_postprocess.morphology.skeleton import lee_skeleton, skeletonize

LONGEST_CUT = 3  # widths. A vessel that touches the image's edge for longer runs along it
LARGEST_PINHOLE = 2  # pixels of a 2D image
SMALLEST_SHELL = 6  # skeleton voxels around a cavity
MAX_CENTERLINE_VOXELS = 1_000_000  # an airway tree has about 10,000


@dataclass(frozen=True)
class Branch:
    voxels: np.ndarray  # indices `(n, ndim)` in the mask, from `start` to `end`
    radii: np.ndarray  # of the largest ball around each, in the units of the spacing
    start: int  # the number of a junction or a free end. A ring starts where it ends
    end: int


@dataclass(frozen=True)
class Branches:
    branches: list[Branch]
    components: int  # with those that are too small or round to have a branch
    filled: np.ndarray  # indices `(n, ndim)` of the cavities or pinholes, which count as vessel


def find_branches(mask: np.ndarray, spacing: np.ndarray) -> Branches:
    """The branches of a 2D or 3D mask, whichever way it is turned. Loops are kept.

    Spurs are pruned, and junctions that lie within a radius of each other are one.
    """
    if not mask.any():
        return Branches([], 0, np.empty((0, mask.ndim), int))
    orientation = CanonicalOrientation(mask, spacing / spacing.min(), margin=1)
    turned, first = _view_within_image(mask, orientation)
    edges = spacing[orientation.order]
    centerline = _centerline(turned, edges)
    holes = _pinholes(turned) if mask.ndim == 2 else _cavities(centerline, turned)
    if len(holes):
        turned[tuple(holes.T)] = True
        centerline = _centerline(turned, edges)
    graph = branch_graph(centerline)
    pruning = Pruning(graph, centerline, float(spacing.max()))
    if mask.ndim == 3:
        pruning.open_false_loops()
    pruning.remove_spurs()
    pruning.merge_close_junctions()
    voxels = orientation.original(centerline.voxels + first)
    branches = []
    for a, b, edge in graph.edges(data=True):
        path = path_from(a, edge)
        branches.append(Branch(voxels[path], centerline.radii[path], a, b))
    return Branches(
        branches, nx.number_connected_components(graph), orientation.original(holes + first)
    )


def branch_voxels(mask: np.ndarray, spacing: np.ndarray) -> list[np.ndarray]:
    """The indices `(n, ndim)` of each branch's centerline. A junction is in all that meet there.

    >>> mask = np.zeros((40, 40), bool)
    >>> mask[5:8] = mask[5:, 19:22] = True
    >>> len(branch_voxels(mask, np.ones(2)))
    3
    """
    found = find_branches(mask.astype(bool, copy=False), np.asarray(spacing, float))
    return [branch.voxels for branch in found.branches]


def _view_within_image(
    mask: np.ndarray, orientation: CanonicalOrientation
) -> tuple[np.ndarray, np.ndarray]:
    """The turned mask, and the index in the whole view of its first voxel.

    It has no margin where the image ends, since what lies beyond is not known to be background.
    """
    turned = orientation.view(mask)
    corners = orientation.original(np.array([[0] * mask.ndim, np.subtract(turned.shape, 1)]))
    before, after = ((corners < 0) | (corners >= mask.shape))[:, orientation.order].astype(int)
    return np.ascontiguousarray(turned[tuple(map(slice, before, turned.shape - after))]), before


def _centerline(mask: np.ndarray, spacing: np.ndarray) -> CenterlineGraph:
    anchors = _middles_of_cuts(mask, spacing)
    if mask.ndim == 2:
        skeleton = skeletonize(mask, anchors)
    else:
        skeleton = lee_skeleton(mask, anchors, spacing=spacing, keep_ribbons=True)
    if np.count_nonzero(skeleton) > MAX_CENTERLINE_VOXELS:
        raise InputError(
            f"The mask's centerline has over {MAX_CENTERLINE_VOXELS:,} voxels, as that of noise "
            "has. Remove the noise, or split the mask."
        )
    return CenterlineGraph(skeleton, mask, spacing)


def _middles_of_cuts(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """A voxel in each vessel that the image's edge cuts. The centerline must reach it."""
    middles = [np.empty((0, mask.ndim), int)]
    for axis in range(mask.ndim):
        edges = np.delete(spacing, axis)
        for side in (0, mask.shape[axis] - 1):
            face = np.pad(np.moveaxis(mask, axis, 0)[side], 1)
            if not face.any():
                continue
            depths = ndimage.distance_transform_edt(face, edges)
            for voxels in component_voxels(ndimage.label(face, np.ones((3,) * face.ndim))[0]):
                own = depths[tuple(voxels.T)]
                if len(voxels) * edges.prod() <= LONGEST_CUT * cross_section(own.max(), mask.ndim):
                    middles.append(np.insert(voxels[own.argmax()] - 1, axis, side)[None])
    return np.concatenate(middles)


def _pinholes(mask: np.ndarray) -> np.ndarray:
    holes, _ = label_components(~mask, diagonal=False)
    return np.argwhere((np.bincount(holes.ravel()) <= LARGEST_PINHOLE)[holes] & ~mask)


def _cavities(centerline: CenterlineGraph, mask: np.ndarray) -> np.ndarray:
    """Thinning leaves a shell around a cavity. To look only there saves a pass over the volume."""
    found = [np.empty((0, mask.ndim), int)]
    for nodes in junction_clusters(centerline):
        if len(nodes) >= SMALLEST_SHELL:
            voxels = centerline.voxels[nodes]
            corner = voxels.min(axis=0)
            part = mask[tuple(map(slice, corner, voxels.max(axis=0) + 1))]
            found.append(corner + np.argwhere(ndimage.binary_fill_holes(part) & ~part))
    return np.concatenate(found)
