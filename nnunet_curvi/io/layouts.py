"""The ways in which teams arrange the scans and labels of a dataset in folders."""

import glob
from pathlib import Path

from nnunet_curvi.io.dicom_files import visible_entries
from nnunet_curvi.io.discovery import (
    case_name,
    find_cases,
    find_channels,
    find_masks_within,
    is_dicom_case,
    suffix_of,
)
from pnp_postprocess.core.errors import InputError


def find_training_scans(source: Path) -> dict[str, list[Path]]:
    """Each case's channels: from a folder of cases, a subfolder per case, or a pattern."""
    if _is_pattern(source):
        return _matches(source)
    if not (folders := _case_folders(source)):
        return find_channels(source)
    return {case_name(folder): _scan_within(folder) for folder in folders}


def find_training_masks(source: Path) -> dict[str, Path]:
    """Each case's label file or, where cases have a file per class, its folder."""
    if _is_pattern(source):
        matches = _matches(source)
        for first, *others in matches.values():
            if others:
                raise InputError(
                    f"{source} matches both {first} and {others[0]}. Let it match one per case."
                )
        return {name: paths[0] for name, paths in matches.items()}
    if not (folders := _case_folders(source)):
        return find_cases(source)
    parts = {folder: list(find_masks_within(folder).values()) for folder in folders}
    if any(len(files) > 1 for files in parts.values()):
        return {case_name(folder): folder for folder in folders}
    return {case_name(folder): (files or [folder])[0] for folder, files in parts.items()}


def _is_pattern(source: Path) -> bool:
    return "*" in str(source) and not source.exists()


def _matches(pattern: Path) -> dict[str, list[Path]]:
    """A case is named after the first part of the path that has a star."""
    depth = next(i for i, part in enumerate(pattern.parts) if "*" in part)
    literal = "*".join(map(glob.escape, str(pattern).split("*")))
    cases: dict[str, list[Path]] = {}
    for path in sorted(map(Path, glob.glob(literal))):  # noqa: PTH207 (it may be absolute)
        if suffix_of(path) or is_dicom_case(path):
            cases.setdefault(case_name(Path(path.parts[depth])), []).append(path)
    if not cases:
        raise InputError(f"{pattern} matches no image. Check the pattern.")
    return cases


def _case_folders(source: Path) -> list[Path]:
    """The subfolders, if no image lies beside them."""
    entries = visible_entries(source) if source.is_dir() else []
    has_images = any(not e.is_dir() and (suffix_of(e) or is_dicom_case(e)) for e in entries)
    return [] if has_images else [entry for entry in entries if entry.is_dir()]


def _scan_within(folder: Path) -> list[Path]:
    scans = find_channels(folder)
    if any(is_dicom_case(files[0]) for files in scans.values()):
        return [folder]
    if len(scans) > 1:
        example = folder.parent / "*" / next(iter(scans.values()))[0].name
        raise InputError(
            f"{folder} holds {len(scans)} images. Name the one that is the scan with a pattern in "
            f"quotes, such as '{example}'."
        )
    return next(iter(scans.values()))
