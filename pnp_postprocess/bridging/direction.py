"""Whether a bridge continues the tip of a vessel, or only leaves its side."""

import numpy as np

from pnp_postprocess.bridging.draft import Draft
from pnp_postprocess.bridging.walks import distance_to_group, walk_inward
from pnp_postprocess.core.grid import as_triple, as_volume
from pnp_postprocess.rules import Rules

# A vessel's direction is taken over this many radii plus this many voxels before its tip.
TAIL_RADII = 4
TAIL_VOXELS = 4
TAIL_SAMPLES = 12  # the most voxels of the tail whose distance to the other vessel is measured


def heads_for(draft: Draft, ends: np.ndarray, rules: Rules) -> bool:
    """Whether the vessel at `ends[0]` heads for `ends[1]`, and does not just run beside it."""
    grid = draft.grid
    tip, target = grid.indices(ends)
    moves = int(TAIL_RADII * grid.radius + TAIL_VOXELS)
    tail = grid.indices(walk_inward(draft.components, ends[0], grid.offsets, moves))
    headings = (tip - tail) * grid.spacing
    ahead = (target - tip) * grid.spacing
    norms = np.maximum(np.linalg.norm(headings, axis=1) * np.linalg.norm(ahead), 1)
    if (headings @ ahead / norms).mean() < rules.tip_cosine:
        return False

    own, other = draft.group_at(ends)
    if own == other or draft.groups.length[[own, other]].min() < rules.long_vessel:
        return True
    # Of two long vessels side by side, the tail is as near to the other vessel as the tip is.
    tail = tail[:: len(tail) // TAIL_SAMPLES + 1]
    tail_length = np.linalg.norm(tip - tail, axis=1).mean()
    limit = int(np.linalg.norm(target - tip) + tail_length + 1)
    volume = as_volume(draft.components.reshape(grid.shape))
    from_tip, *from_tail = (
        distance_to_group(volume, voxel, draft.groups.of, other, limit)
        for voxel in as_triple(np.vstack([tip, tail]) + 1, 0)
    )
    return bool(min(from_tail) - from_tip >= rules.approach_rate * tail_length)
