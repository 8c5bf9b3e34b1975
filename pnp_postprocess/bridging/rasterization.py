"""Give a path the width that the refined probability shows around it."""

import numpy as np

from pnp_postprocess.bridging.padded_grid import PaddedGrid
from pnp_postprocess.bridging.walks import displacement
from pnp_postprocess.core.compiled import kernel

WIDEST = 1.5  # radii on each side of the path
# Beside a faint stretch of the path, this share of its probability is enough,
FAINT_PATH_SHARE = 0.75
FAINT_PATH_NARROWING = 3  # but the width allowed there is smaller by this factor.


def rasterize(
    grid: PaddedGrid,
    components: np.ndarray,
    group_of: np.ndarray,
    *,
    path: np.ndarray,
    ends: np.ndarray,
    component: int,
    threshold: float,
) -> np.ndarray:
    """Add a path to `component` in `components`, and return the voxels that were not yet set.

    The path widens over the voxels whose refined probability is at least `threshold`. The widening
    stays between the two ends, and never touches a component of another group.
    """
    faces = grid.offsets[np.abs(grid.moves).sum(axis=1) == 1]
    return _rasterize(
        (components, grid.passable, grid.refined_probability),
        (grid.offsets, faces, *grid.shape[-2:]),
        path,
        ends,
        int(component),
        group_of,
        int(np.ceil(WIDEST * grid.radius)),
        threshold,
    )


@kernel()
def _rasterize(
    arrays: tuple[np.ndarray, np.ndarray, np.ndarray],
    geometry: tuple[np.ndarray, np.ndarray, int, int],
    path: np.ndarray,
    ends: np.ndarray,
    component: int,
    group_of: np.ndarray,
    layers: int,
    threshold: float,
) -> np.ndarray:
    components, passable, probability = arrays
    offsets, faces, height, width = geometry
    group = group_of[component]
    dz, dy, dx = displacement(ends[0], ends[1], height, width)
    span = np.sqrt(dz * dz + dy * dy + dx * dx)
    added = [at for at in path if not components[at]]
    components[np.array(added)] = component
    front = [(at, np.float64(min(threshold, FAINT_PATH_SHARE * probability[at]))) for at in added]
    for layer in range(layers):
        next_front = front[:0]
        for at, needed in front:
            if needed < threshold and FAINT_PATH_NARROWING * layer >= layers:
                continue
            for face in faces:
                to = at + face
                z, y, x = displacement(ends[0], to, height, width)
                between_ends = -1 <= (dz * z + dy * y + dx * x) / span <= span + 1
                free = passable[to] and not components[to]
                wanted = between_ends and free and probability[to] >= needed
                if wanted and not _touches_another_group(components, to, offsets, group_of, group):
                    components[to] = component
                    added.append(to)
                    next_front.append((to, needed))
        front = next_front
    return np.array(added)


@kernel()
def _touches_another_group(
    components: np.ndarray, at: int, offsets: np.ndarray, group_of: np.ndarray, group: int
) -> bool:
    for offset in offsets:  # noqa: SIM110  # Numba has no generator expressions
        if components[at + offset] and group_of[components[at + offset]] != group:
            return True
    return False
