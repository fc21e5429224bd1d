"""A folder of images, with their labels in `truth.dsv`."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from unflap import InputError
from unflapd.recordings.files import blaming, read_lines
from unflapd.recordings.items import Chunk, Gatherer
from unflapd.recordings.recording_file import RecordingFile
from unflapd.recordings.truth import UNLABELLED

SUFFIXES = (".png", ".jpg", ".jpeg")
TRUTH_FILE = "truth.dsv"
# The name may hold a colon, as a time of day does. A spreadsheet may have changed the separator.
_TRUTH_LINE = re.compile(
    r'"?(?P<image>.+\.(?:png|jpe?g)|[^:;,\t"]+)"?\s*[:;,\t]\s*"?(?P<label>.*?)"?[:;,\s]*',
    re.IGNORECASE,
)
_LONGEST_LINE = 1000


def read_images(recording: RecordingFile) -> Iterator[Chunk]:
    folder = recording.path
    images, truth_path = _list_folder(recording)
    truth_of = {}
    if truth_path:
        truth_of = _read_truth(truth_path, images, recording)

    region = recording.region
    gatherer = Gatherer()
    for done, name in enumerate(images, 1):
        truth = None
        if truth_path:
            truth = [truth_of.get(name, UNLABELLED)]
        path = folder / name
        with blaming(path):
            gatherer.add(region, recording.reader.read(path.read_bytes()), truth)
        if gatherer.is_full or done == len(images):
            yield from gatherer.take()
            recording.progress(done / len(images))


def _list_folder(recording: RecordingFile) -> tuple[list[str], Path | None]:
    """The names of the images in their order, and the file of labels if there is one."""
    images = []
    truth_path = None
    others = 0
    for path in recording.path.iterdir():
        name = path.name.lower()
        if name.startswith("."):
            continue
        if name.endswith(SUFFIXES):
            images.append(path.name)
        elif name == TRUTH_FILE and truth_path is None:
            truth_path = path
        else:
            others += 1
    if not images:
        raise InputError(
            "this folder holds no PNG or JPEG images; name other recordings one by one"
        )
    if others:
        recording.note(f"skipped {others} of its files, which are not PNG or JPEG")
    return sorted(images, key=_natural_order), truth_path


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """By name, with 2.png before 10.png."""
    parts: list[str | int] = list(re.split(r"(\d+)", name.casefold()))
    parts[1::2] = map(int, parts[1::2])
    return parts, name


def _read_truth(path: Path, images: list[str], recording: RecordingFile) -> dict[str, int]:
    """The index of each image's label."""
    spellings = _spellings(images)
    truth: dict[str, int] = {}
    stray_lines = []
    lines = read_lines(path, recording.selection.encoding, recording.note)
    for number, line in enumerate(lines, 1):
        entry = _TRUTH_LINE.fullmatch(line.strip()[:_LONGEST_LINE])
        name = entry and _find_image(entry["image"].strip(), spellings)
        if entry and name:
            with blaming(path, number):
                label = recording.label_index(entry["label"])
                if truth.setdefault(name, label) != label:
                    raise InputError(f"{name} already has another label")
        elif line.strip(":;, \t\n"):
            stray_lines.append(number)

    if not truth:
        raise InputError(f"{path.name} names none of the images; write its lines as name:label")
    if stray_lines:
        recording.note(
            f"{path.name}: lines that name no image: {len(stray_lines)}, from line {stray_lines[0]}"
        )
    if len(truth) < len(images):
        recording.note(f"{path.name}: images with no label: {len(images) - len(truth)}")
    return truth


def _spellings(images: list[str]) -> dict[str, str]:
    """An image may be named without its suffix, or in another case. The exact name wins."""
    spellings = {}
    for name in images:
        stem, _, _ = name.rpartition(".")
        spellings[stem.casefold()] = name
    for name in images:
        spellings[name.casefold()] = name
    for name in images:
        spellings[name] = name
    return spellings


def _find_image(written: str, spellings: dict[str, str]) -> str | None:
    if written in spellings:
        return spellings[written]
    return spellings.get(PureWindowsPath(written).name.casefold())  # either slash ends a folder
