"""Score label-free `segment` with its defaults, inside the field of view where there is one.

CURVI_DATA=... python benchmarks/segmentation.py [drive/test] [cornea] ...
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

from scipy import ndimage
from scoring import data_folder, score, summarize

from nnunet_curvi.cli.console import print_table
from nnunet_curvi.io.discovery import find_cases, partners
from nnunet_curvi.io.formats import read_image
from nnunet_curvi.io.masks import labels_on_grid
from pnp_postprocess import segment

SETS = ("drive/test", "stare", "cracks", "cornea", "vesselnn/test", "ircad")
# The defaults were developed with these cases in view, so they get rows of their own.
DEVELOPMENT = {"cornea": ("01", "02", "03"), "ircad": ("01",)}
METHODS = {"TV alone": True, "full": False}
SHOWN = ("dice", "cldice", "mcc", "eps_b0", "reach")


def scored(name: str) -> Iterator[dict]:
    folder = data_folder() / name
    files = find_cases(folder / ("dicom" if name == "ircad" else "images"), scans=True)
    truths = partners(files, folder / "labels")
    fields = partners(files, folder / "fov" if (folder / "fov").exists() else None)
    groups = defaultdict(list)
    for case, file in files.items():
        image = read_image(file)
        fov = labels_on_grid(fields[case], image) > 0 if fields else None
        references = {name: labels_on_grid(truths[case], image) > 0}
        if name == "cornea":  # its labels are lines of one pixel
            references["cornea, labels widened"] = ndimage.binary_dilation(references[name])
        part = "development" if case in DEVELOPMENT.get(name, ()) else "held out"
        for method, tv_only in METHODS.items():
            mask = segment(image.intensities(), fov, spacing=image.spacing, tv_only=tv_only)
            for title, truth in references.items():
                groups[title, part, method].append(score(mask, truth, valid=fov))
    for (title, part, method), cases in sorted(groups.items()):
        mean = summarize(cases)
        row = {"images": title, "part": part, "cases": len(cases), "method": method}
        yield row | {metric: mean[metric] for metric in SHOWN}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    for name in parser.parse_args().sets:
        print_table(name, list(scored(name)))
