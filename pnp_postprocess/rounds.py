"""One round of refinement: input → FBPD → candidates → scores → selection → changes."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy.spatial import KDTree

from pnp_postprocess.bridging.candidates import find_candidates
from pnp_postprocess.bridging.facing import facing_tips
from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.bridging.scoring import rank_candidates
from pnp_postprocess.bridging.selection import Selection
from pnp_postprocess.bridging.specks import find_specks
from pnp_postprocess.changes import Change
from pnp_postprocess.core.grid import dilate
from pnp_postprocess.core.inputs import FOREGROUND_THRESHOLD
from pnp_postprocess.core.orientation import CanonicalOrientation
from pnp_postprocess.core.scaling import factors_for_radius
from pnp_postprocess.fbpd.probability import ProbabilitySolver
from pnp_postprocess.morphology.graph import CenterlineGraph
from pnp_postprocess.morphology.shape import typical_radius
from pnp_postprocess.reconnector.tiles import SITE_REACH, Box
from pnp_postprocess.redrawing import changes_between
from pnp_postprocess.rules import Rules

MARGIN = {2: 16, 3: 8}  # voxels around the input in which a bridge may run
SMALLEST_RADIUS = 1.0  # voxels; limits that are given in radii would vanish for thinner vessels


class Round:
    """Finds the changes for a mask as it is now, in its indices and the spacing's units.

    Inside, the arrays are in their canonical orientation, and lengths in finest voxel edges.

    Args:
        image: `(channels, *mask.shape)`.

    Attributes:
        radius: the structure's typical one.
        max_length: of a bridge, as given or by default.
    """

    def __init__(
        self,
        mask: np.ndarray,
        probabilities: np.ndarray | None,
        forbidden: np.ndarray | None,
        *,
        image: np.ndarray | None,
        spacing: np.ndarray,
        max_length: float | None,
        solver: ProbabilitySolver,
        rules: Rules,
    ) -> None:
        self._unit = float(spacing.min())
        self._rules = rules
        support = mask
        if probabilities is not None:
            support = mask | (probabilities >= rules.extension_input_probability)
        self._orientation = CanonicalOrientation(support, spacing / self._unit, MARGIN[mask.ndim])
        view, edges = self._orientation.view, self._orientation.spacing
        scan = None if image is None else partial(_window_of, image, self._orientation)
        structure = view(mask)
        radius = max(typical_radius(structure, edges), SMALLEST_RADIUS)
        self.radius = radius * self._unit
        self._usual_length = rules.max_length * self.radius
        self.max_length = self._usual_length if max_length is None else float(max_length)

        graph = CenterlineGraph.of(structure, edges)
        factors = factors_for_radius(radius, edges)
        self._solver_edge = (factors * edges).min()
        input_probability = structure if probabilities is None else view(probabilities)
        sites = None
        if mask.ndim == 3 and not rules.keeps_detail:
            sites = _gap_sites(graph, max(self._usual_length, self.max_length) / self._unit)
            if probabilities is not None:  # any tip may be extended
                sites = np.concatenate([sites, graph.voxels[graph.degrees == 1]])
        self._grid = PaddedGrid(
            structure,
            input_probability,
            solver.refine(input_probability, scan, factors=factors, spacing=edges, sites=sites),
            None if forbidden is None else view(forbidden),
            scan=scan,
            outside=view(np.broadcast_to(False, mask.shape), outside=True),
            room=self._orientation.room,
            graph=graph,
            spacing=edges,
            radius=radius,
        )

    def safe_changes(self) -> list[Change]:
        return self._handed_back(self._selection.safe_changes())

    def proposals(self) -> list[Change]:
        return self._handed_back(self._selection.proposals())

    def removals(self) -> list[Change]:
        """These take no notice of `max_length`, or a tighter bound would delete more."""
        grid = self._grid
        protected = dilate(grid.outside)  # at the border, a speck may be a long vessel's corner
        if grid.forbidden is not None:
            protected |= grid.forbidden
        joined = self._select(self._usual_length).joined_groups()
        return self._handed_back(find_specks(joined, protected, self._rules))

    def redrawn(self) -> list[Change]:
        """The changes that turn the mask into the refined probability's foreground."""
        grid = self._grid
        inner = (slice(1, -1),) * len(grid.shape)
        is_likely = (grid.refined_probability > FOREGROUND_THRESHOLD).reshape(grid.shape)[inner]
        is_fixed = grid.outside if grid.forbidden is None else grid.outside | grid.forbidden
        after = np.where(is_fixed, grid.mask, is_likely)
        return self._handed_back(changes_between(grid.mask, after))

    @cached_property
    def _selection(self) -> Selection:
        return self._select(self.max_length)

    def _select(self, max_length: float) -> Selection:
        grid, rules = self._grid, self._rules
        max_length /= self._unit
        candidates = find_candidates(
            grid, rules, solver_edge=self._solver_edge, max_length=max_length
        )
        ranking = rank_candidates(candidates, grid, rules)
        return Selection(candidates, ranking, grid, rules, max_length)

    def _handed_back(self, changes: list[Change]) -> list[Change]:
        return [
            replace(
                change.moved(self._orientation.original),
                length=None if change.length is None else change.length * self._unit,
            )
            for change in changes
        ]


def _window_of(image: np.ndarray, orientation: CanonicalOrientation, window: Box) -> np.ndarray:
    """Only windows are converted, as a whole CT in float32 would take gigabytes."""
    part = orientation.within(window)
    return np.stack([part.view(channel, np.nan, np.float32) for channel in image])


def _gap_sites(graph: CenterlineGraph, max_length: float) -> np.ndarray:
    """Voxels on the lines across all gaps: between components, and between facing tips."""
    components = graph.components
    is_loose = components != np.bincount(components).argmax()
    pairs = [graph.tips.nodes[facing_tips(graph)]]
    loose = np.flatnonzero(is_loose & (graph.degrees <= 1))
    main = np.flatnonzero(~is_loose)
    distances, nearest = KDTree(graph.points[main]).query(graph.points[loose])
    pairs.append(np.stack([loose, np.where(distances <= max_length, main[nearest], loose)], 1))
    first, second = graph.voxels[np.concatenate(pairs).T]
    steps = int(np.abs(second - first).max(initial=0)) // SITE_REACH + 2
    return np.linspace(first, second, steps).round().astype(int).reshape(-1, first.shape[1])
