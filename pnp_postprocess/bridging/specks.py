"""The small loose components that go when removal is asked for."""

import numpy as np

from pnp_postprocess.bridging.draft import Draft
from pnp_postprocess.changes import Change
from pnp_postprocess.core.inputs import FOREGROUND_THRESHOLD
from pnp_postprocess.morphology.components import split_by_component
from pnp_postprocess.rules import Rules


def find_specks(joined: Draft, protected: np.ndarray, rules: Rules) -> list[Change]:
    """The removals of groups that stay small even with every possible join.

    A group that reaches into the mask `protected` is kept, and so is the largest.
    """
    grid, groups = joined.grid, joined.groups
    improbable = groups.weighted_length < FOREGROUND_THRESHOLD * groups.length
    improbable &= groups.length < rules.improbable_length
    small = (groups.longest_member < rules.small_length) & (groups.length < rules.chain_length)
    removed = small | improbable
    owners = joined.group_at(grid.foreground)
    removed[owners[protected[tuple(grid.indices(grid.foreground).T)]]] = False
    removed[groups.largest] = False
    voxels = grid.foreground[removed[owners]]
    return [
        Change.removal(
            grid.indices(component),
            "small loose component",
            float(grid.input_probability_at(component).min()),
        )
        for component in split_by_component(voxels, grid.components[voxels])
    ]
