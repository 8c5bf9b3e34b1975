"""Whether a trained 2D model's strips bend toward the vessels, as a table and a picture.

python benchmarks/taps.py MODEL IMAGES LABELS PICTURE

MODEL is the folder that holds fold_0, and the images have one channel.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import ndimage

from nnunet_curvi.cli.console import print_table
from nnunet_curvi.io.discovery import find_cases, partners
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.masks import read_mask
from nnunet_curvi.nnunet.folders import FINAL_CHECKPOINT
from nnunet_curvi.nnunet.model import load_predictor
from nnunet_curvi.ssl.geometry import strip_geometry
from nnunet_curvi.ssl.layers import SSLConv

CASES = 20
DRAWN_CENTRES = 4


def taps_on_vessels(
    layer: SSLConv, features: torch.Tensor, vessels: np.ndarray
) -> dict[str, np.ndarray]:
    """The pixels `(axis, centre, strip, tap)` that the strips centred on a vessel sample."""
    scale = len(vessels) // features.shape[-2]
    centres = np.array(np.nonzero(vessels[::scale, ::scale]))
    bent = layer.tap_positions(features)[0].numpy()[..., centres[0], centres[1]]
    along = strip_geometry(layer.kernel_size, layer.directions).along[:, -2:]
    straight = (np.arange(layer.length) - layer.length // 2)[:, None] * along[:, None]
    return {
        kind: ((offsets + centres) * scale).transpose(2, 3, 0, 1)
        for kind, offsets in (("straight", straight[..., None]), ("bent", bent))
    }


@torch.no_grad()
def main(model: Path, images: Path, labels: Path, picture: Path) -> None:
    predictor = load_predictor(model, ["0"], FINAL_CHECKPOINT, device="cpu")
    network, patch = predictor.network.eval(), predictor.configuration_manager.patch_size
    layers = {layer: name for name, layer in network.named_modules() if isinstance(layer, SSLConv)}
    inputs = {}
    for layer in layers:
        layer.register_forward_pre_hook(lambda layer, given: inputs.update({layer: given[0]}))
    cases = dict(sorted(find_cases(images).items())[:CASES])
    hits = {layer: {"straight": [], "bent": []} for layer in layers}
    figure = Figure((5 * len(layers), 5), layout="constrained")
    for number, (name, file) in enumerate(partners(cases, labels).items()):
        image, vessels = np.float32(read_image(cases[name]).intensities()), read_mask(file).labels
        fullest = ndimage.uniform_filter(np.float32(vessels > 0), patch, mode="constant").argmax()
        corner = np.subtract(np.unravel_index(fullest, image.shape), np.array(patch) // 2)
        corner = corner.clip(0, np.subtract(image.shape, patch))
        window = tuple(map(slice, corner, corner + patch))
        image, vessels = ((image - image.mean()) / image.std())[window], vessels[window] > 0
        network(torch.from_numpy(image)[None, None])
        for place, layer in enumerate(layers, 1):
            taps = taps_on_vessels(layer, inputs[layer], vessels)
            for kind, pixels in taps.items():
                hits[layer][kind].append(ndimage.map_coordinates(vessels, pixels, order=0))
            if number == 0:
                axes = figure.add_subplot(1, len(layers), place, title=layers[layer])
                axes.imshow(image, "gray")
                for strips in np.array_split(taps["bent"], DRAWN_CENTRES, axis=1):
                    axes.plot(strips[1, 0].T, strips[0, 0].T, ".-", linewidth=1, markersize=3)
    figure.savefig(picture)
    rows = [
        {"layer": name, **{k: 100 * np.concatenate(v).mean() for k, v in hits[layer].items()}}
        for layer, name in layers.items()
    ]
    print_table("Taps on a vessel, %", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("model", "images", "labels", "picture"):
        parser.add_argument(argument, type=Path)
    main(**vars(parser.parse_args()))
