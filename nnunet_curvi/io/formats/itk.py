"""NRRD, MHA and GIPL, through SimpleITK."""

from pathlib import Path

import numpy as np

from nnunet_curvi.io.discovery import suffix_of
from nnunet_curvi.io.image import Image, require_size_within_limit

ITK_READERS = {".nrrd": "NrrdImageIO", ".mha": "MetaImageIO", ".gipl": "GiplImageIO"}
LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


def read_itk(path: Path) -> Image:
    import SimpleITK as sitk

    file = sitk.ImageFileReader()
    file.SetImageIO(ITK_READERS[suffix_of(path)])
    file.SetFileName(str(path))
    file.ReadImageInformation()
    require_size_within_limit(path, file.GetSize())
    ndim = file.GetDimension()
    affine = np.eye(max(ndim, 3) + 1)
    affine[:ndim, :ndim] = np.reshape(file.GetDirection(), (ndim, ndim)) * file.GetSpacing()
    affine[:ndim, -1] = file.GetOrigin()

    def encode(pixels: np.ndarray, to: Path) -> None:
        new = sitk.GetImageFromArray(pixels, isVector=pixels.ndim > ndim)
        new.SetOrigin(file.GetOrigin())
        new.SetSpacing(file.GetSpacing())
        new.SetDirection(file.GetDirection())
        for key in file.GetMetaDataKeys():
            if key.startswith("Segment"):  # 3D Slicer's names and colours
                new.SetMetaData(key, file.GetMetaData(key))
        try:
            sitk.WriteImage(new, to, useCompression=True)
        except RuntimeError as error:
            raise OSError("the write failed") from error

    return Image(
        path,
        sitk.GetArrayFromImage(file.Execute()),
        encode,
        coloured=file.GetNumberOfComponents() > 1,
        affine=LPS_TO_RAS @ affine[:4, :4],
    )
