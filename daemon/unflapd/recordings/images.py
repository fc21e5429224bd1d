"""A folder of images, with their labels in `truth.dsv`."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from unflap import InputError
from unflapd.recordings.cells import UNLABELLED
from unflapd.recordings.files import RecordingFile, blaming, read_lines
from unflapd.recordings.items import Chunk, Gatherer

SUFFIXES = (".png", ".jpg", ".jpeg")
TRUTH = "truth.dsv"
# The name may hold a colon, as a time of day does, and a spreadsheet may have changed the mark.
_ENTRY = re.compile(
    r'"?(.+\.(?:png|jpe?g)|[^:;,\t"]+)"?\s*[:;,\t]\s*"?(.*?)"?[:;,\s]*', re.IGNORECASE
)


def read_images(recording: RecordingFile) -> Iterator[Chunk]:
    folder, region = recording.path, recording.region
    names = sorted((p.name for p in folder.iterdir() if not p.name.startswith(".")), key=_order)
    images = [name for name in names if name.lower().endswith(SUFFIXES)]
    truth = next((name for name in names if name.lower() == TRUTH), None)
    if not images:
        raise InputError(
            "this folder holds no PNG or JPEG images; name other recordings one by one"
        )
    if others := len(names) - len(images) - bool(truth):
        recording.note(f"skipped {others} of its files, which are not PNG or JPEG")
    labels = _read_truth(folder / truth, images, recording) if truth else None
    gatherer = Gatherer()
    for done, name in enumerate(images, 1):
        with blaming(folder / name):
            frames = recording.reader.read((folder / name).read_bytes())
            gatherer.add(region, frames, None if labels is None else [labels.get(name, UNLABELLED)])
        if gatherer.full or done == len(images):
            yield from gatherer.take()
            recording.progress(done / len(images))


def _order(name: str) -> tuple[list[str | int], str]:
    """By name, with 2.png before 10.png."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def _read_truth(path: Path, images: list[str], recording: RecordingFile) -> dict[str, int]:
    spellings = {name.rpartition(".")[0].casefold(): name for name in images}
    spellings |= {name.casefold(): name for name in images} | {name: name for name in images}
    labels: dict[str, int] = {}
    strays = []
    for number, line in enumerate(
        read_lines(path, recording.selection.encoding, recording.note), 1
    ):
        entry = _ENTRY.fullmatch(line.strip()[:1000])
        written = entry[1].strip() if entry else ""
        name = spellings.get(written) or spellings.get(PureWindowsPath(written).name.casefold())
        if entry and name:
            with blaming(path, number):
                label = recording.label(entry[2])
                if labels.setdefault(name, label) != label:
                    raise InputError(f"{name} already has another label")
        elif line.strip(":;, \t\n"):
            strays.append(number)
    if not labels:
        raise InputError(f"{path.name} names none of the images; write its lines as name:label")
    if strays:
        recording.note(
            f"{path.name}: lines that name no image: {len(strays)}, from line {strays[0]}"
        )
    if len(labels) < len(images):
        recording.note(f"{path.name}: images with no label: {len(images) - len(labels)}")
    return labels
