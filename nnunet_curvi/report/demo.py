"""The figure of `curvi demo`."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from nnunet_curvi.report.figures import COMPONENT_COLOURS, component_codes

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
    before, count_before = component_codes(predicted)
    after, count_after = component_codes(refined)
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
