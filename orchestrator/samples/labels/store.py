"""The form that stages exchange labels in: a line for each sample in `labels.jsonl`, and arrays beside it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from orchestrator.core.errors import InputError
from orchestrator.core.findings import listing
from orchestrator.recipe.paths import composed
from orchestrator.recipe.suggest import nearest
from orchestrator.recipe.textfile import display
from orchestrator.samples.grouping import trimmed
from orchestrator.samples.labels.files import read_classes, read_label
from orchestrator.samples.labels.locate import Layout
from orchestrator.samples.labels.matching import match_rows
from orchestrator.samples.labels.tables import Row, is_json, read_table
from orchestrator.samples.store import read_tensors, sample_path, write_tensors

_FILE = "labels.jsonl"
# A comma before three digits may part thousands, and leading zeros mark a code. Both stay text.
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})(\.[0-9]+|,(?![0-9]{3}$)[0-9]+)?([eE][-+][0-9]{1,2})?")
_NO_VALUE = re.compile(r"nan|n/?a|null|none|-?inf|-+|\?+|#.+", re.IGNORECASE)


class Label(NamedTuple):
    value: Any
    """As a user's function gets it."""
    number: int | None = None
    """The class that a name stands for."""
    folders: int | None = None
    """How many class folders there are, where only their order gave that number."""


def write_labels(
    samples: Sequence[str], layout: Layout, files: Mapping[str, Path], classes: Path | None, folder: Path
) -> None:
    names = read_classes(classes) if classes else layout.classes
    rows = _rows(samples, layout, files)
    typed = layout.kind == "table" and all(map(is_json, files.values()))
    values = rows if typed else _as_numbers(rows)
    by_order = layout.kind == "folders" and names is None and not all(map(str.isdecimal, layout.folders))
    numbers = _numbers(layout.folders if by_order else names or [])
    folder.mkdir(parents=True)
    with (folder / _FILE).open("w", encoding="utf-8") as file:
        for position, row in enumerate(rows):
            value = read_label(row.label) if isinstance(row.label, Path) else values[position].label
            if isinstance(value, np.ndarray):
                write_tensors(sample_path(folder, position), {"label": value})
                value = None
            number = _class_of(row.label, numbers, row) if numbers and isinstance(row.label, str) else None
            file.write(json.dumps([value, number, len(layout.folders) if by_order else None]) + "\n")


def read_labels(folder: Path) -> Iterator[Label]:
    with (folder / _FILE).open(encoding="utf-8") as file:
        for position, line in enumerate(file):
            value, number, folders = json.loads(line)
            yield Label(
                read_tensors(sample_path(folder, position))["label"] if value is None else value, number, folders
            )


def _rows(samples: Sequence[str], layout: Layout, files: Mapping[str, Path]) -> list[Row]:
    if layout.kind == "folders":
        return [Row(sample, _class_folder(sample, layout), sample) for sample in samples]
    if layout.kind == "table":
        rows = [row for path in files.values() for row in read_table(path, layout)]
        return match_rows(samples, layout.folder, rows, listing([display(path) for path in files.values()]))
    origin = f"The folder {display(next(iter(files.values())).parent)}" if files else "`labels`"
    rows = [Row(name, path, display(path)) for name, path in files.items()]
    try:
        rows = match_rows(samples, layout.folder, rows, origin)
    except InputError as first:
        # As 7_image.png goes with 7_mask.png.
        ours, theirs = (trimmed({name.rpartition(".")[0]: name for name in side}) for side in (samples, files))
        if len(ours) < max(len(samples), 2) or not ours.keys() & theirs.keys():
            raise
        alike = [Row(ours[key], files[theirs[key]], display(files[theirs[key]])) for key in ours if key in theirs]
        stems = {name.rpartition(".")[0] for name in samples} & {name.rpartition(".")[0] for name in files}
        if stems:
            raise first from None
        rows = match_rows(samples, "", alike, origin)
    return [row._replace(label=read_label(row.label)) if row.label.suffix.lower() == ".txt" else row for row in rows]


def _class_folder(sample: str, layout: Layout) -> str:
    *folders, _ = sample.split("/") if layout.several else f"{layout.folder}/{sample}".split("/")
    if not folders or folders[0] not in layout.folders:
        raise InputError(f"{sample} lies in no class folder.", "Move it into one.", code="missing-label")
    return folders[0]


def _as_numbers(rows: list[Row]) -> list[Row]:
    """Text becomes numbers only if all of it does, so that one spoken "42" among sentences stays text."""
    odd = [row for row in rows if not (isinstance(row.label, str) and _NUMBER.fullmatch(row.label))]
    if odd and len(odd) < len(rows) and all(_NO_VALUE.fullmatch(str(row.label)) for row in odd):
        message = f"{odd[0].place}: {odd[0].sample} has '{odd[0].label}' for a label, where the others have numbers."
        raise InputError(message, "Give it a label, or leave the sample out.", code="missing-label")
    if odd:
        return rows
    numbers = [Decimal(row.label.replace(",", ".")) for row in rows]
    kind = int if all(number == number.to_integral_value() for number in numbers) else float
    return [row._replace(label=kind(number)) for row, number in zip(rows, numbers, strict=True)]


def _numbers(names: Sequence[str]) -> dict[str, int]:
    loose = {composed(name).casefold(): number for number, name in reversed(list(enumerate(names)))}
    return loose | {composed(name): number for number, name in reversed(list(enumerate(names)))}


def _class_of(label: str, numbers: Mapping[str, int], row: Row) -> int | None:
    number = numbers.get(composed(label), numbers.get(composed(label).casefold()))
    if number is None and not _NUMBER.fullmatch(label):
        message = f"{row.place}: the label '{label}' of {row.sample} is not among the classes."
        raise InputError(message, f"The nearest are: {listing(nearest(label, numbers, most=3, cutoff=0))}.")
    return number
