"""Small DICOM files, and a reader of SEGs that shares no code with the product."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, uid

IDENTITY = {
    "PatientName": "Müllerová",
    "PatientID": "ZX81473",
    "PatientBirthDate": "19470311",
    "StudyDate": "20190827",
    "AccessionNumber": "AC55019",
    "SeriesDescription": "Aorta of Müllerová",
}
SPACING = (0.5, 0.7, 1.25)  # x, y, z
ORIGIN = np.array([-31.5, 12.25, 140.0])


def new_uid(*seeds):
    return uid.generate_uid(entropy_srcs=list(map(str, seeds)))


def image_file(pixels, name, *, series=1, kind=uid.CTImageStorage, **attributes):
    """`pixels` are 16-bit, of one frame or several."""
    file = Dataset()
    file.update({"SpecificCharacterSet": "ISO_IR 100", **IDENTITY})
    file.SOPClassUID = kind
    file.SOPInstanceUID = new_uid(series, name)
    file.StudyInstanceUID = new_uid("study")
    file.SeriesInstanceUID = new_uid(series)
    file.SeriesNumber = series
    file.Modality = "XA" if kind == uid.XRayAngiographicImageStorage else "CT"
    file.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
    file.update(attributes)
    return file


def save(file, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)


def numbers(values):
    return [f"{value:.6f}" for value in values]


def position_of(z, axes):
    return ORIGIN + z * SPACING[2] * axes[:, 2]


def slice_files(volume, axes=None, heights=None, **attributes):
    """The columns of `axes` are the directions of x, y and z, in the patient's LPS."""
    axes = np.eye(3) if axes is None else axes
    return [
        image_file(
            plane,
            index,
            **{
                "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
                "FrameOfReferenceUID": new_uid("frame"),
                "ImagePositionPatient": numbers(position_of(z, axes)),
                "ImageOrientationPatient": numbers(axes.T[:2].ravel()),
                "PixelSpacing": [SPACING[1], SPACING[0]],
                "SliceThickness": 2,  # which is not the step
                "InstanceNumber": index + 1,
                **attributes,
            },
        )
        for index, (plane, z) in enumerate(zip(volume, heights or range(len(volume)), strict=True))
    ]


def save_series(files, folder):
    """Under names that have no suffix, and tell nothing of the order."""
    for file in files:
        save(file, Path(folder, "IM" + file.SOPInstanceUID[-7:]))


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return [dataset]


def multi_frame_file(volume, order, axes, slopes=None):
    """An enhanced CT, whose frames are the slices in `order`."""
    shared = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=numbers(axes.T[:2].ravel())),
        PixelMeasuresSequence=item(PixelSpacing=[SPACING[1], SPACING[0]], SliceThickness=2),
    )
    per_frame = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=numbers(position_of(z, axes))),
            PixelValueTransformationSequence=item(
                RescaleSlope=slopes[z] if slopes else 1, RescaleIntercept=0
            ),
        )[0]
        for z in order
    ]
    return image_file(
        volume[list(order)],
        "enhanced",
        kind=uid.EnhancedCTImageStorage,
        FrameOfReferenceUID=new_uid("frame"),
        SharedFunctionalGroupsSequence=shared,
        PerFrameFunctionalGroupsSequence=per_frame,
    )


def points_of(mask, axes):
    """The LPS millimetres of a mask's voxels, on the grid of `slice_files`."""
    return ORIGIN + (np.argwhere(mask)[:, ::-1] * SPACING) @ axes.T


def points_in_seg(path):
    """Each segment's voxels in LPS millimetres, by the standard's equation C.7.6.2.1-1."""
    seg = pydicom.dcmread(path)
    shared = seg.SharedFunctionalGroupsSequence[0]
    along_row, along_column = np.reshape(
        np.array(shared.PlaneOrientationSequence[0].ImageOrientationPatient, float), (2, 3)
    )
    between_rows, between_columns = shared.PixelMeasuresSequence[0].PixelSpacing
    points = {segment.SegmentLabel: [] for segment in seg.SegmentSequence}
    planes = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    for plane, groups in zip(planes, seg.PerFrameFunctionalGroupsSequence, strict=True):
        owner = groups.get("SegmentIdentificationSequence") or shared.SegmentIdentificationSequence
        corner = np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float)
        points[seg.SegmentSequence[owner[0].ReferencedSegmentNumber - 1].SegmentLabel] += [
            corner + column * between_columns * along_row + row * between_rows * along_column
            for row, column in np.argwhere(plane)
        ]
    return points


def assert_same_points(found, expected):
    from scipy.spatial import KDTree

    assert len(found) == len(expected) > 0
    assert KDTree(found).query(expected)[0].max() < 0.01
