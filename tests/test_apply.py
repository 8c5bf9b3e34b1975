from pathlib import Path

import numpy as np
import pytest
from shapes import cut_tube

from nnunet_curvi.io.changes import bridged_voxels
from nnunet_curvi.io.formats.nifti import write_nifti
from nnunet_curvi.io.masks import read_mask


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("flags", [(), ("--output-format", "seg.nrrd")])
def test_a_result_tells_its_bridged_voxels_until_it_is_edited(curvi, ndim, flags):
    write_nifti(cut_tube(ndim), Path("in/a.nii.gz"))
    curvi("refine", "-i", "in", "-o", "once", "--accept-proposals", *flags)
    curvi("refine", "-i", "once", "-o", "twice")
    for folder in ("once", "twice"):
        (file,) = Path(folder).glob("a.*")
        labels = read_mask(file).labels
        added = np.argwhere(labels > cut_tube(ndim))
        assert len(added)
        np.testing.assert_array_equal(bridged_voxels(file), added)
    file.write_bytes(file.read_bytes() + b"\0")
    assert bridged_voxels(file) is None
    assert bridged_voxels(Path("in/a.nii.gz")) is None
