"""The pictures of a whole case in the scores report."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import ndimage

from nnunet_curvi.evaluation.topology import connected, near
from nnunet_curvi.report.colours import CODE_COLOURS, Code, class_colours, class_legend, legend
from nnunet_curvi.report.page import Figure, Gallery
from nnunet_curvi.report.scene import Layer, Scene, error_codes, grey_window
from nnunet_curvi.report.views import View, grey_picture
from pnp_postprocess.core.grid import true_indices

AROUND = 15  # pixels across the surroundings of a vessel

Markers = Mapping[str, np.ndarray]  # a voxel by the name of its close-up


class Overviews:
    """A volume is seen from three sides, over its brightest voxels, and in its worst slice."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._views = list(scene.views)
        self.names = [view.name for view in scene.views]
        if scene.is_volume:
            self._views.append(self._worst_slice())
            self.names.append("slice with the most errors")
        self._backgrounds = []
        if scene.scan is not None:
            self._backgrounds = [self._background(view, scene.scan) for view in self._views]

    def errors(self) -> Gallery:
        scene = self._scene
        figures = []
        for layer in scene.layers:
            codes = error_codes(layer.labels, scene.reference.labels)
            surface = self._without_wall_errors(codes, layer) if scene.is_volume else codes
            figures.append(self._figure(layer.title, surface, in_slice=codes))
        text = "All classes against the reference." if len(scene.names) > 1 else ""
        if scene.is_volume:
            text += (
                " Nearer is brighter. Errors of one voxel at a wall would cover everything, so "
                "only the slice shows them."
            )
        return _gallery("Errors", text, error_legend(scene), figures)

    def connectivity(self, markers: Mapping[str, Markers]) -> Gallery:
        figures = []
        reference = self._scene.reference
        for title, _, components in self._scene.layers:
            line = self._scene.line
            kinds = np.full(components.max() + 1, Code.EXTRA, np.uint8)
            kinds[components[reference.labels != 0]] = Code.CUT_OFF
            kinds[components[line][connected(components, reference.components, line)]] = (
                Code.CONNECTED
            )
            kinds[0] = 0
            count = len(kinds) - 1
            caption = f"{title}: {count} component{'s' * (count != 1)}"
            figures.append(self._figure(caption, kinds[components], markers=markers.get(title)))
        text = (
            f"The reference has {reference.components.max()}. On each, the predicted component "
            "with most of the centerline is connected, and the others are cut off."
        )
        keys = legend([Code.CONNECTED, Code.CUT_OFF, Code.EXTRA])
        return _gallery("Components", text, keys, figures)

    def changes(self, before: Layer, markers: Mapping[str, Markers]) -> Gallery:
        figures = []
        for title, labels, _ in self._scene.predictions:
            codes = (labels != 0) * np.uint8(Code.UNCHANGED)
            changed = labels != before.labels
            codes[changed] = np.where(labels[changed], Code.ADDED, Code.REMOVED)
            figure = self._figure(title, codes, markers=markers.get(title), on_top=codes * changed)
            figures.append(figure)
        keys = legend([Code.UNCHANGED, Code.ADDED, Code.REMOVED])
        return _gallery("Changes", "", keys, figures)

    def classes(self) -> Gallery:
        scene = self._scene
        colours = class_colours(max(scene.names))
        figures = [
            self._figure(layer.title, layer.labels, colours)
            for layer in (scene.reference, *scene.layers)
        ]
        return _gallery("Classes", "", class_legend(scene.names), figures)

    def _figure(
        self,
        title: str,
        codes: np.ndarray,
        colours: np.ndarray = CODE_COLOURS,
        *,
        in_slice: np.ndarray | None = None,
        **options: Any,
    ) -> Figure:
        pictures = [view.draw(codes, colours, **options) for view in self._scene.views]
        for view in self._views[len(pictures) :]:
            pictures.append(view.draw(codes if in_slice is None else in_slice, colours, **options))
        for picture, background in zip(pictures, self._backgrounds, strict=False):
            picture["background"] = background
        return {"title": title, "views": pictures}

    def _background(self, view: View, scan: np.ndarray) -> str:
        """The contrast is set around the vessels, or air and bone would flatten it."""
        brightest = view.turn(scan).max(axis=0)
        around = ndimage.maximum_filter(view.turn(self._scene.reference.labels).any(axis=0), AROUND)
        return grey_picture(
            brightest, grey_window(brightest[around] if around.any() else brightest)
        )

    def _worst_slice(self) -> View:
        view = self._scene.views[0]
        wrong = self._scene.predictions[-1].labels != self._scene.reference.labels
        axis = view.axes[0]
        counts = np.count_nonzero(wrong[view.box], axis=view.axes[1:])
        at = view.box[axis].start + int(counts.argmax() if counts.any() else len(counts) // 2)
        return view.within((*view.box[:axis], slice(at, at + 1), *view.box[axis + 1 :]))

    def _without_wall_errors(self, codes: np.ndarray, layer: Layer) -> np.ndarray:
        codes = codes.copy()
        for code, other in ((Code.MISSED, layer), (Code.EXTRA, self._scene.reference)):
            voxels = true_indices(codes == code)
            codes[tuple(voxels[near(other.labels != 0, tuple(voxels.T), 1)].T)] = 0
        return codes


def error_legend(scene: Scene) -> list[tuple[str, str]]:
    several = len(scene.names) > 1
    return legend([Code.RIGHT, Code.MISSED, Code.EXTRA, *[Code.WRONG_CLASS] * several])


def _gallery(
    title: str, text: str, keys: list[tuple[str, str]], figures: Iterable[Figure]
) -> Gallery:
    return {"title": title, "text": text, "legend": keys, "strips": [{"figures": list(figures)}]}
