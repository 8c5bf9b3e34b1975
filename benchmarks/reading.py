"""The CPU time of reading a DICOM series, against SimpleITK's series reader.

python benchmarks/reading.py SERIES_FOLDER...
"""

import sys
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from nnunet_curvi.io.formats import read_image

ROUNDS = 15


def read_with_simpleitk(folder: Path) -> np.ndarray:
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))
    return sitk.GetArrayFromImage(sitk.ReadImage(files))


READERS = {"curvi": lambda folder: read_image(folder).pixels, "SimpleITK": read_with_simpleitk}

if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        ours, theirs = (read(folder) for read in READERS.values())  # which also warms both up
        np.testing.assert_array_equal(ours, theirs)
        seconds: dict[str, list[float]] = {name: [] for name in READERS}
        for _ in range(ROUNDS):
            for name, read in READERS.items():
                start = time.process_time()
                read(folder)
                seconds[name].append(time.process_time() - start)
        curvi, simpleitk = map(np.median, seconds.values())
        print(
            f"{folder.name}, {len(ours)} slices: curvi {curvi:.2f} s, SimpleITK {simpleitk:.2f} s, "
            f"ratio {curvi / simpleitk:.2f}"
        )
