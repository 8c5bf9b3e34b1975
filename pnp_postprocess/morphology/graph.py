"""A mask's centerline as a graph, with the vessel's radius at each node."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from pnp_postprocess.core.compiled import kernel
from pnp_postprocess.core.grid import as_triple, as_volume, flat_offsets, true_indices
from pnp_postprocess.morphology.components import label_components
from pnp_postprocess.morphology.skeleton import lee_skeleton, skeletonize

# A side branch is a spur if it stands out of its parent by less than both of these, plus a voxel.
SPUR_RADII = 0.5
SPUR_VOXELS = 5
# A tip's direction and radius are taken over this many radii plus this many voxels behind it.
TAIL_RADII = 3
TAIL_VOXELS = 3
TAIL_QUANTILE = 0.7  # of the radii along a tail, which fall short wherever a node is off centre
CENTRAL_SHARE = 0.75  # a node is central if it has this share of the tail's radius


class Tips(NamedTuple):
    """The free ends of a centerline, with an entry per array."""

    points: np.ndarray
    nodes: np.ndarray
    tangents: np.ndarray  # unit vectors that point out of the vessel
    radii: np.ndarray


class CenterlineGraph:
    """Each voxel of the skeleton is a node, linked to its neighbours. Loops are kept.

    >>> mask = np.zeros((9, 30), bool)
    >>> mask[3:6, 2:28] = True
    >>> CenterlineGraph.of(mask, np.ones(2)).tips.radii.tolist()
    [1.5, 1.5]

    Attributes:
        voxels: the indices `(n, ndim)` of the nodes.
        points: the same in the units of the spacing, as are the radii.
        radii: of the largest ball around each node that fits in the mask.
        links: the symmetric adjacency matrix.
        degrees: each node's number of links.
    """

    def __init__(self, skeleton: np.ndarray, mask: np.ndarray, spacing: np.ndarray) -> None:
        self.voxels = true_indices(skeleton)
        self.points = self.voxels * spacing
        self.finest_edge = float(spacing.min())
        to_background = _distances_to_background(
            as_volume(mask), as_triple(self.voxels, 0), as_triple(spacing.astype(float), 1.0)
        )
        self.radii = to_background - self.finest_edge / 2
        self.links = _link_neighbours(self.voxels, mask.shape)
        self.degrees = np.diff(self.links.indptr)

    @staticmethod
    def of(mask: np.ndarray, spacing: np.ndarray) -> "CenterlineGraph":
        """The graph of a mask, without the spurs that a rough or flat wall gives its skeleton."""
        skeleton = _medial_lines(mask)
        rough = CenterlineGraph(skeleton, mask, spacing)
        skeleton[tuple(rough.voxels[rough._spurs()].T)] = False
        # Where a spur was, a needless voxel may be left.
        return CenterlineGraph(skeletonize(skeleton), mask, spacing)

    @cached_property
    def tips(self) -> Tips:
        tails, _ = self._tails()
        counts = (tails >= 0).sum(axis=0)
        each = np.arange(len(counts))
        along_tails = np.where(tails >= 0, self.radii[tails], np.inf)
        radii = np.sort(along_tails, axis=0)[(TAIL_QUANTILE * (counts - 1)).astype(int), each]
        # A skeleton may run on to the rim of a blunt end. The tip is where it is still central.
        central = along_tails >= np.minimum(CENTRAL_SHARE * radii, radii - self.finest_edge / 2)
        first = np.minimum(central.argmax(axis=0), counts - 2)
        # Single voxels waver, so the tangent compares the halves of the tail as wholes.
        middle = (first + counts) // 2
        step = np.arange(len(tails))[:, None]
        outer = ((step >= first) & (step < middle)) / (middle - first)
        inner = ((step >= middle) & (step < counts)) / (counts - middle)
        tangents = np.einsum("st,std->td", outer - inner, self.points[tails])
        tangents /= np.maximum(np.linalg.norm(tangents, axis=1, keepdims=True), 1e-9)
        nodes = tails[first, each]
        return Tips(self.points[nodes], nodes, tangents, radii)

    @cached_property
    def components(self) -> np.ndarray:
        """The number of each node's connected component, from 0."""
        return csgraph.connected_components(self.links, directed=False)[1]

    @cached_property
    def node_tree(self) -> KDTree:
        return KDTree(self.points)

    @cached_property
    def tip_tree(self) -> KDTree:
        return KDTree(self.tips.points)

    def _tails(self, whole: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Walk inward from all tips at once, for a tail's length or the `whole` branch.

        Returns the nodes `(steps, tips)`, with -1 after a walk has ended, and the lengths walked.
        """
        neighbour_sums = self.links @ np.arange(len(self.points))
        current = np.flatnonzero(self.degrees == 1)
        previous = np.zeros_like(current)
        walked = np.zeros(len(current))
        widest = self.radii[current]
        walking = np.ones(len(current), bool)
        longest_spur = self.longest_spur(self.radii.max(initial=0))
        steps = [current]
        while walking.any():
            following = np.where(walking, neighbour_sums[current] - previous, current)
            walked += np.linalg.norm(self.points[following] - self.points[current], axis=1)
            previous, current = current, following
            steps.append(np.where(walking, current, -1))
            widest = np.maximum(widest, self.radii[current])
            limit = longest_spur if whole else TAIL_RADII * widest + TAIL_VOXELS * self.finest_edge
            walking &= (self.degrees[current] == 2) & (walked <= limit)
        return np.array(steps), walked

    def longest_spur(self, parent_radius: np.ndarray) -> np.ndarray:
        """The length up to which a side branch is a spur, from the axis of its parent."""
        beyond_wall = np.minimum(SPUR_RADII * parent_radius, SPUR_VOXELS * self.finest_edge)
        return parent_radius + beyond_wall + self.finest_edge

    def _spurs(self) -> np.ndarray:
        """The nodes of all spurs, without the junctions that they leave."""
        branches, lengths = self._tails(whole=True)
        last = branches[(branches >= 0).sum(axis=0) - 1, np.arange(len(lengths))]
        short = lengths <= self.longest_spur(self.radii[last])
        nodes = branches[:, short & (self.degrees[last] > 2)]
        return nodes[(nodes >= 0) & (self.degrees[nodes] <= 2)]


def _medial_lines(mask: np.ndarray) -> np.ndarray:
    if mask.ndim == 2:
        return skeletonize(mask)
    lines = lee_skeleton(mask)
    # Lee's thinning erases some small components altogether.
    components, count = label_components(mask)
    erased = np.bincount(components[lines], minlength=count + 1) == 0
    erased[0] = False
    return lines | skeletonize(erased[components]) if erased.any() else lines


def _link_neighbours(voxels: np.ndarray, shape: tuple[int, ...]) -> sparse.csr_array:
    padded_shape = tuple(size + 2 for size in shape)
    flat = np.ravel_multi_index(tuple(voxels.T + 1), padded_shape)
    wanted = flat[:, None] + flat_offsets(padded_shape)
    found = np.searchsorted(flat, wanted).clip(max=len(flat) - 1)
    nodes, moves = np.nonzero(flat[found] == wanted)
    ones = np.ones(len(nodes), int)
    return sparse.csr_array((ones, (nodes, found[nodes, moves])), shape=(len(flat), len(flat)))


@kernel()
def _distances_to_background(
    volume: np.ndarray, voxels: np.ndarray, spacing: np.ndarray
) -> np.ndarray:
    """From each voxel to the nearest one outside the mask. A full mask gives its own diagonal."""
    depth, height, width = volume.shape
    sz, sy, sx = spacing
    diagonal = np.sqrt((depth * sz) ** 2 + (height * sy) ** 2 + (width * sx) ** 2)
    distances = np.empty(len(voxels))
    for row in range(len(voxels)):
        cz, cy, cx = voxels[row]
        nearest = diagonal**2
        reach = spacing.min()
        while True:
            reach *= 1.5
            nz, ny, nx = int(reach / sz), int(reach / sy), int(reach / sx)
            for z in range(max(cz - nz, 0), min(cz + nz + 1, depth)):
                for y in range(max(cy - ny, 0), min(cy + ny + 1, height)):
                    across = ((z - cz) * sz) ** 2 + ((y - cy) * sy) ** 2
                    if across < nearest:
                        for x in range(max(cx - nx, 0), min(cx + nx + 1, width)):
                            if not volume[z, y, x]:
                                nearest = min(nearest, across + ((x - cx) * sx) ** 2)
            if nearest <= reach**2:
                break
        distances[row] = np.sqrt(nearest)
    return distances
