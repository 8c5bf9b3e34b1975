"""Flags that several commands share, spelled as nnU-Net's."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

Dataset = Annotated[str, Option("-d", help="The dataset's number or name.")]
ModelDataset = Annotated[str | None, Option("-d", help="The dataset of a trained model.")]
Configuration = Annotated[str | None, Option("-c", help="Needed if several were trained.")]
Plans = Annotated[str | None, Option("-p", help="Needed if several were trained.")]
Trainer = Annotated[str | None, Option("-tr", help="Needed if several were trained.")]
Output = Annotated[Path, Option("-o", help="The folder for the results.")]
ReconnectorFile = Annotated[Path | None, Option(help="Your own, from export-reconnector.")]
DeviceName = Literal["cpu", "cuda", "mps"]
Device = Annotated[DeviceName, Option("-device")]
Method = Annotated[
    Literal["paths", "fbpd"] | None,
    Option(help="Default: paths. fbpd is the paper's: it redraws, deletes and closes occlusions."),
]
Strength = Annotated[Literal["gentle", "normal", "strong"] | None, Option(help="Default: normal.")]
MaxLength = Annotated[
    float | None,
    Option(min=0, help="Of a bridge, in mm (pixels without a spacing). Default: 20 typical radii."),
]
Postprocessing = Annotated[
    Path | None, Option("-pp_pkl_file", help="Do what `curvi determine` chose.")
]
MinConfidence = Annotated[
    float | None,
    Option(min=0, max=1, help="An addition with less is only proposed. Default: 0.6, in 3D more."),
]
RemoveSpecks = Annotated[
    bool, Option("--remove-specks", help="Also delete small components that join no vessel.")
]
AcceptProposals = Annotated[
    bool,
    Option("--accept-proposals", help="Make the proposed changes too. This closes occlusions."),
]
OnlyLabels = Annotated[
    list[str] | None,
    Option("--label", help="A vessel class, by label or name, or `all`. Repeat it for several."),
]
ChangeMaps = Annotated[
    bool,
    Option("--change-maps", help="Also write label maps of the changes, and files for 3D Slicer."),
]
Report = Annotated[
    bool,
    Option(
        "--report", help="Also write report.html, to accept or reject each change on the image."
    ),
]
Images = Annotated[
    Path | None, Option("--images", help="The scans: files, or a folder of DICOM files per case.")
]
OutputFormat = Annotated[
    Literal["dicom-seg", "seg.nrrd"] | None,
    Option(help="For a PACS, or for 3D Slicer. Default: the format of the labels."),
]
NumParts = Annotated[int, Option("-num_parts", min=1, help="Split the cases among so many runs.")]
PartId = Annotated[int, Option("-part_id", min=0, help="Which of those runs this is, from 0.")]
FieldOfView = Annotated[Path | None, Option(help="Masks of the field of view, one per case.")]
DatasetJson = Annotated[
    Path | None,
    Option("-dataset_json", help="Names classes and regions. Default: the one beside the files."),
]
Folds = Annotated[
    list[str] | None, Option("-f", help="Such as -f 0 1 2, or -f all. Default: those trained.")
]
NewDataset = Annotated[int, Option("-d", min=0, max=999, help="An unused dataset number.")]
