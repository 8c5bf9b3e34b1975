"""The figure of `curvi demo`."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from pnp_postprocess.morphology.components import label_components

# Black, grey for the largest component, and then Okabe and Ito's colours for colour-blind readers.
COMPONENT_COLOURS = (
    "#000000",
    "#c8c8c8",
    "#e69f00",
    "#56b4e9",
    "#009e73",
    "#f0e442",
    "#0072b2",
    "#d55e00",
    "#cc79a7",
)
GREY_STYLE = {"cmap": "gray"}
COMPONENT_STYLE = {
    "cmap": ListedColormap(COMPONENT_COLOURS),
    "vmin": 0,
    "vmax": len(COMPONENT_COLOURS) - 1,
    "interpolation": "nearest",
}


def write_demo_figure(
    path: Path,
    *,
    image: np.ndarray,
    predicted: np.ndarray,
    refined: np.ndarray,
    retina: np.ndarray,
    retina_vessels: np.ndarray,
) -> None:
    before, count_before = _component_codes(predicted)
    after, count_after = _component_codes(refined)
    panels: list[tuple[str, np.ndarray, dict[str, Any]]] = [
        ("Synthetic image", image, GREY_STYLE),
        (f"Predicted: {count_before} components", before, COMPONENT_STYLE),
        (f"Reconnected: {count_after}", after, COMPONENT_STYLE),
        ("A real retina", retina, {}),
        ("Segmented without labels", retina_vessels, GREY_STYLE),
    ]
    figure = Figure(figsize=(15, 3.3), layout="constrained")
    for axes, (title, pixels, style) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        axes.imshow(pixels, **style)
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)


def _component_codes(labels: np.ndarray) -> tuple[np.ndarray, int]:
    """Indices into `COMPONENT_COLOURS`, and the number of components."""
    components, count = label_components(labels)
    by_size = 1 + np.argsort(-np.bincount(components.ravel())[1:], kind="stable")
    codes = np.zeros(count + 1, np.uint8)
    codes[by_size[:1]] = 1
    codes[by_size[1:]] = np.resize(np.arange(2, len(COMPONENT_COLOURS)), len(by_size[1:]))
    return codes[components], count
