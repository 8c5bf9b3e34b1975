"""Which files of a folder are cases, what they are called, and which belong together."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path

from nnunet_curvi.io.dicom_files import (
    files_within,
    holds_dicom,
    is_dicom,
    kind_of,
    visible_entries,
)
from nnunet_curvi.io.log import log
from pnp_postprocess.core.errors import InputError

NIFTI_SUFFIXES = (".nii.gz", ".nii")
TIFF_SUFFIXES = (".tif", ".tiff")
BITMAP_SUFFIXES = (".png", *TIFF_SUFFIXES, ".gif", ".bmp", ".ppm", ".pgm", ".jpg", ".jpeg")
SLICER_SUFFIX = ".seg.nrrd"
DICOM_SUFFIX = ".dcm"
SUFFIXES = (
    *NIFTI_SUFFIXES,
    SLICER_SUFFIX,
    *(".nrrd", ".mha", ".mhd", ".hdr", ".gipl"),
    *BITMAP_SUFFIXES,
    DICOM_SUFFIX,
)
# A format of two files is written as its twin of one file, which can be moved in one step.
ONE_FILE_SUFFIXES = {".mhd": ".mha", ".hdr": ".nii.gz"}
# What lies beside images as a matter of course: their pixels, and nnU-Net's and our records.
COMPANION_SUFFIXES = (".raw", ".zraw", ".img", ".json", ".npz", ".pkl", ".csv", ".html")
MOST_CHANNELS_OF_ONE_CASE = 4
# Words that tell what a file is for, and not whose it is.
ROLE = re.compile(
    r"0000|(training|train|test|manual|mask|label|seg|segmentation|gt|image|img|fov|pred)s?\d?"
)


def suffix_of(path: Path) -> str:
    """The image suffix in lower case, or "" for any other file."""
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), "")


def without_suffix(path: Path) -> str:
    return path.name[: len(path.name) - len(suffix_of(path))]


def case_name(path: Path) -> str:
    """The same on every system: macOS spells accents in file names differently."""
    return unicodedata.normalize("NFC", without_suffix(path))


def is_dicom_case(path: Path) -> bool:
    """Whether a case's path is read as DICOM: a folder, or a DICOM file of any name."""
    return path.is_dir() or (suffix_of(path) in ("", DICOM_SUFFIX) and holds_dicom(path))


def is_one_case(source: Path) -> bool:
    """A file, or a folder that holds nothing but the slices of a series."""
    return source.is_file() or list(_listing(source, scans=True)[0].values()) == [source]


def find_cases(source: Path, *, scans: bool = False) -> dict[str, Path]:
    """The images of a folder, or a single image, by case name. Skipped files are reported.

    A subfolder of DICOM files is a case too, where `scans` are wanted or no file is a case.
    """
    cases, skipped = _listing(source, scans)
    if skipped:
        log.warning(
            f"{len(skipped)} of the files in {source} are not read, such as {skipped[0].name}."
        )
    return cases


def _listing(source: Path, scans: bool) -> tuple[dict[str, Path], list[Path]]:
    """The cases, and the files that are skipped."""
    if not source.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    entries = visible_entries(source) if source.is_dir() else [source]
    files = [entry for entry in entries if not entry.is_dir()]
    dicom = [file for file in files if is_dicom_case(file)]
    found = [file for file in files if suffix_of(file) not in ("", DICOM_SUFFIX)]
    # Slicer saves `a.seg.nrrd` beside the scan `a.nrrd`.
    segmented = {case_name(file) for file in found if suffix_of(file) == SLICER_SUFFIX}
    twins = [file for file in found if case_name(file) in segmented]
    if len(twins) > len(segmented):
        found = [f for f in found if f not in twins or (suffix_of(f) == SLICER_SUFFIX) != scans]
    if source.is_dir() and "slice" in map(kind_of, dicom):
        found.append(source)
    else:
        found += [file for file in dicom if not scans or kind_of(file) != "segmentation"]
        if scans or not found:
            # One with our notes holds the results of an earlier run.
            folders = (entry for entry in entries if entry.is_dir() and holds_dicom(entry))
            found += [folder for folder in folders if not (folder / ".curvi").exists()]
    cases: dict[str, Path] = {}
    for path in sorted(found):
        name = case_name(path.resolve() if path == source and path.is_dir() else path)
        if (twin := cases.setdefault(name, path)) != path:
            raise InputError(f"{twin} and {path} have the same case name. Move one of them away.")
    if not cases:
        raise InputError(
            f"{source} holds no image. DICOM is read, and these suffixes: {' '.join(SUFFIXES)}"
        )
    known = {*found, *dicom, *twins}
    return cases, [f for f in files if f not in known and f.suffix not in COMPANION_SUFFIXES]


def find_masks_within(folder: Path) -> dict[str, Path]:
    """The label files in one case's folder. Empty if the folder is itself a series of masks."""
    dicom = filter(is_dicom, files_within(folder))
    if segs := [file for file in dicom if kind_of(file) == "segmentation"]:
        if len(segs) > 1:
            raise InputError(f"{folder} holds {len(segs)} DICOM SEGs. Keep one there.")
        return {case_name(segs[0]): segs[0]}
    return {name: path for name, path in _listing(folder, False)[0].items() if path != folder}


def _without_roles(name: str) -> tuple[str, ...]:
    return tuple(
        word for word in re.findall(r"[^\W_]+", name.casefold()) if not ROLE.fullmatch(word)
    )


def _numbers(name: str) -> Hashable:
    return tuple(map(int, re.findall(r"\d+", " ".join(_without_roles(name))))) or name


def partners(cases: Mapping[str, Path], source: Path | None) -> dict[str, Path]:
    """For each case, its file in `source`: `21_training` finds `21_manual1`.

    Three rules are tried in turn: equal names; equal names but for words such as "mask"; and, if
    those paired no case at all, equal numbers. One rule must pair every case, and use no file
    twice. Without a source, the result is empty.
    """
    if source is None:
        return {}
    return paired(cases, _listing(source, scans=False)[0], source)


def paired(cases: Mapping[str, Path], others: Mapping[str, Path], source: Path) -> dict[str, Path]:
    """As `partners`, for the cases `others` that were found in `source`."""
    if list(others.values()) == [source] and len(cases) == 1:
        return dict.fromkeys(cases, source)
    rules: list[Callable[[str], Hashable]] = [str, _without_roles, _numbers]
    unpaired = list(cases)
    for rule in rules:
        if rule is _numbers and len(unpaired) < len(cases):
            break  # names do pair here, so an equal number would be another patient's
        by_key = {rule(name): file for name, file in others.items()}
        if len(by_key) == len(others) and len(set(map(rule, cases))) == len(cases):
            unpaired = min(unpaired, [name for name in cases if rule(name) not in by_key], key=len)
            if not unpaired:
                return {name: by_key[rule(name)] for name in cases}
    raise InputError(
        f"{source} has no clear partner for {cases[unpaired[0]]}"
        + (f" and {len(unpaired) - 1} more" if len(unpaired) > 1 else "")
        + ". Give the files of a case the same name."
    )


def first_channels(channels: Mapping[str, list[Path]]) -> dict[str, Path]:
    return {name: files[0] for name, files in channels.items()}


def find_channels(source: Path) -> dict[str, list[Path]]:
    """Each case's files: one, or several that are numbered `_0000`, `_0001` as nnU-Net does."""
    files = find_cases(source, scans=True)
    groups: dict[str, list[Path]] = {}
    for name, file in files.items():
        groups.setdefault(re.sub(r"_\d{4}$", "", name), []).append(file)
    # Cases that are merely numbered, as `scan_0000` to `scan_0019`, all share one stem.
    sizes = {len(group) for group in groups.values()}
    complete = all(
        case_name(f) == f"{name}_{i:04}"
        for name, group in groups.items()
        for i, f in enumerate(group)
    )
    if (
        complete
        and len(sizes) == 1
        and (len(groups) > 1 or sizes.pop() <= MOST_CHANNELS_OF_ONE_CASE)
    ):
        return groups
    return {name: [file] for name, file in files.items()}
