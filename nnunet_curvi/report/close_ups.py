"""Close-ups of a case's breaks and changes: the image, the reference and each prediction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnunet_curvi.evaluation.breaks import find_breaks
from nnunet_curvi.evaluation.metrics import RIGHT_WITHIN
from nnunet_curvi.evaluation.topology import near
from nnunet_curvi.report.colours import CODE_COLOURS, class_colours, class_legend
from nnunet_curvi.report.overviews import error_legend
from nnunet_curvi.report.page import Figure, Gallery, Strip
from nnunet_curvi.report.scene import MARGIN, Layer, Scene, error_codes, grey_window
from nnunet_curvi.report.views import View, grey_picture
from pnp_postprocess.morphology.components import component_voxels, label_components


class Site(NamedTuple):
    layer: str
    voxels: np.ndarray
    extent: np.ndarray  # of the course that the close-up is to show, in voxels
    what: str
    weight: tuple[int, ...]  # the heaviest are shown first

    @property
    def centre(self) -> np.ndarray:
        offsets = self.voxels - self.voxels.mean(axis=0)
        return self.voxels[(offsets**2).sum(axis=1).argmin()]


def break_sites(scene: Scene) -> list[Site]:
    """Those that cut off most come first."""
    sites = []
    for title, labels, components in scene.predictions:
        sizes = np.bincount(components[labels != 0])
        for voxels, ends in find_breaks(labels != 0, scene.line):
            parts = np.sort(sizes[np.unique(components[tuple(ends.T)])])
            cut_off = int(parts[:-1].sum())
            names = [scene.names[label] for label in np.unique(labels[tuple(ends.T)])]
            what = "Break"
            if len(scene.names) > 1:
                what += f" {'between' if len(names) > 1 else 'in'} {' and '.join(names)}"
            what += f" that cuts off {_voxels(cut_off, scene)}" if cut_off else " that opens a loop"
            sites.append(
                Site(
                    title, voxels, np.ptp(np.r_[voxels, ends], axis=0), what, (cut_off, len(voxels))
                )
            )
    return sorted(sites, key=lambda site: site.weight, reverse=True)


def change_sites(scene: Scene, before: Layer) -> list[Site]:
    """The largest come first."""
    sites = []
    true = scene.reference.labels != 0
    for title, labels, _ in scene.predictions:
        changed = labels != before.labels
        for verb, mask in (
            ("added", changed & (labels != 0)),
            ("removed", changed & (labels == 0)),
        ):
            for voxels in component_voxels(label_components(mask)[0]):
                sites.append(Site(title, voxels, np.ptp(voxels, axis=0), verb, (len(voxels),)))
    if not sites:
        return []
    # Whether each voxel is near the reference is looked up at once, as there may be thousands.
    close = near(true, tuple(np.concatenate([site.voxels for site in sites]).T), RIGHT_WITHIN)
    each = np.split(close, np.cumsum([len(site.voxels) for site in sites])[:-1])
    described = [
        site._replace(
            what=f"{_voxels(len(own), scene)} {site.what}, {own.mean():.0%} near the reference"
        )
        for site, own in zip(sites, each, strict=True)
    ]
    return sorted(described, key=lambda site: site.weight, reverse=True)


def close_ups(scene: Scene, title: str, text: str, sites: dict[str, Site], total: int) -> Gallery:
    """A gallery of the named sites, which are the first of `total`."""
    if total > len(sites):
        text += f" These are the first {len(sites)} of {total}."
    if scene.is_volume:
        text += " Each shows the slices that the site lies in, laid over each other."
    keys = class_legend({label: f"reference: {name}" for label, name in scene.names.items()})
    shown: set[int] = set()
    strips = [_strip(scene, name, site, shown) for name, site in sites.items()]
    keys = [key for label, key in zip(scene.names, keys, strict=True) if label in shown]
    return {
        "title": title,
        "text": text,
        "legend": error_legend(scene) + keys,
        "strips": strips,
        "close_ups": True,
    }


def _strip(scene: Scene, name: str, site: Site, labels_shown: set[int]) -> Strip:
    view = _view_of(site, scene.views, scene.reference.labels.shape)
    true = view.nearest(scene.reference.labels)[0]
    labels_shown.update(np.unique(true).tolist())
    pictures = {"Reference": view.flat(true, class_colours(int(true.max())))}
    for title, labels, _ in scene.layers:
        pictures[title] = view.flat(error_codes(view.nearest(labels)[0], true), CODE_COLOURS)
    if scene.scan is not None:
        pixels = view.turn(scene.scan).mean(axis=0)
        pictures = {"Image": view.frame(), **pictures}
        background = grey_picture(pixels, grey_window(pixels))
        for picture in pictures.values():
            picture["background"] = background
    next(iter(pictures.values()))["markers"] = view.markers({"": site.centre})
    figures: list[Figure] = [{"title": title, "views": [one]} for title, one in pictures.items()]
    x_first = (site.centre + scene.corner)[::-1][: scene.ndim]
    position = ", ".join(f"{axis} {at}" for axis, at in zip("xyz", x_first, strict=False))
    folder = f"{site.layer}: " if len(scene.predictions) > 1 else ""
    return {"name": name, "caption": f"{folder}{site.what}, at {position}", "figures": figures}


def _view_of(site: Site, views: Sequence[View], shape: tuple[int, ...]) -> View:
    """A square around the site, seen along an axis that is coarse or that it hardly runs along."""
    spacing = views[0].spacing
    first, last = site.voxels.min(axis=0), site.voxels.max(axis=0)
    extent = site.extent * spacing
    view = min(views, key=lambda view: extent[view.axes[0]] / spacing[view.axes[0]] ** 2)
    sizes = np.ceil((extent.max() + 2 * MARGIN * spacing.min()) / spacing).astype(int) + 1
    axis = view.axes[0]
    sizes[axis] = last[axis] - first[axis] + 1
    sizes = np.minimum(sizes, shape)
    starts = np.clip((first + last + 1 - sizes) // 2, 0, shape - sizes)
    return view.within(tuple(map(slice, starts, starts + sizes)))


def _voxels(count: int, scene: Scene) -> str:
    return f"{count:,} {'voxel' if scene.is_volume else 'pixel'}{'s' * (count != 1)}"
