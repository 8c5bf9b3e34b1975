"""Which files of a folder are cases, what they are called, and which belong together."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path

from pnp_postprocess.core.errors import InputError

NIFTI_SUFFIXES = (".nii.gz", ".nii")
TIFF_SUFFIXES = (".tif", ".tiff")
BITMAP_SUFFIXES = (".png", *TIFF_SUFFIXES, ".gif", ".bmp", ".ppm", ".pgm", ".jpg", ".jpeg")
SUFFIXES = (*NIFTI_SUFFIXES, ".nrrd", ".mha", ".gipl", *BITMAP_SUFFIXES)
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


def find_cases(source: Path) -> dict[str, Path]:
    """The images of a folder, or a single image, by case name."""
    if not source.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    files = (
        [f for f in sorted(source.iterdir()) if not f.name.startswith(".")]
        if source.is_dir()
        else [source]
    )
    cases: dict[str, Path] = {}
    for file in files:
        if (
            suffix_of(file)
            and not file.is_dir()
            and (twin := cases.setdefault(case_name(file), file)) != file
        ):
            raise InputError(f"{twin} and {file} have the same case name. Move one of them away.")
    if not cases:
        raise InputError(f"{source} holds no image. These suffixes are read: {' '.join(SUFFIXES)}")
    return cases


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
    others = find_cases(source)
    if source.is_file() and len(cases) == 1:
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
    files = find_cases(source)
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
