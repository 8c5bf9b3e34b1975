"""The mask's pieces, and the groups into which bridges join them."""

import itertools

import numpy as np

from pnp_postprocess.bridging.canvas import Canvas
from pnp_postprocess.core.scaling import FAMILIAR_RADIUS
from pnp_postprocess.morphology.shape import cross_section, spreads


class Groups:
    """Each array has an entry per piece; a group's totals stand at the piece that names it."""

    def __init__(self, canvas: Canvas) -> None:
        self.of = np.arange(canvas.count + 1)
        self._members = [[piece] for piece in self.of]
        owners, ndim = canvas.pieces[canvas.inside], len(canvas.shape)
        voxels, indices = np.bincount(owners), canvas.indices(canvas.inside).T

        # Size is the length, in radii, of a typical vessel with the same volume.
        radius = min(canvas.radius, FAMILIAR_RADIUS)  # beside thick trunks, a capillary is no speck
        self.size = voxels * canvas.spacing.prod() / cross_section(radius, ndim) / radius
        if ndim == 3:  # where a thin thread has next to no volume
            extent = np.sqrt(12 * spreads(owners, indices, canvas.spacing))
            self.size = np.maximum(self.size, extent / radius)
        self.largest_member = self.size.copy()
        mean_belief = np.bincount(owners, canvas.belief[canvas.inside]) / np.maximum(voxels, 1)
        self.believed = self.size * mean_belief

        self.leaves_image = np.zeros(len(self.of), bool)
        for axis, side in itertools.product(range(ndim), (1, -2)):
            self.leaves_image[canvas.pieces.reshape(canvas.shape).take(side, axis)] = True
        self.attached = np.zeros(len(self.of), bool)  # to something else, such as another class
        if canvas.closed is not None:
            self.attached[owners[canvas.closed[tuple(indices)]]] = True

    @property
    def largest(self) -> int:
        return int(self.of[self.size.argmax()])

    def merge(self, small: int, large: int) -> None:
        self.of[self._members[small]] = large
        self._members[large] += self._members[small]
        self.largest_member[large] = self.largest_member[[small, large]].max()
        for total in (self.size, self.believed, self.attached, self.leaves_image):
            total[large] += total[small]
