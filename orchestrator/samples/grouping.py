"""Works out from their names which files make up one sample."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath

from orchestrator.core.errors import InputError
from orchestrator.core.tensors import TensorSpec
from orchestrator.samples.arrays import read_proto
from orchestrator.samples.store import Tensors


def by_folder(files: Mapping[str, Path], specs: Sequence[TensorSpec]) -> dict[str, list[Path]]:
    """Join a `test_data_set` folder's files, and those of a folder that are named after the tensors."""
    names = {spec.name for spec in specs} if len(specs) > 1 else set()
    groups: dict[str, list[Path]] = {}
    for label, path in files.items():
        whole = path.suffix.lower() in (".npz", ".json")
        if re.fullmatch(r"(in|out)put_\d+\.pb", path.name) or (path.stem in names and not whole):
            label = str(PurePosixPath(label).parent)
            label = path.parent.name if label == "." else label
        groups.setdefault(label, []).append(path)
    return groups


def read_test_data(paths: Sequence[Path], specs: Sequence[TensorSpec]) -> Tensors:
    """A tensor without a name goes by the number in its file's name, as in ONNX's own tests."""
    tensors = {}
    for path in paths:
        name, array = read_proto(path)
        number = re.fullmatch(r"(?:in|out)put_(\d+)", path.stem)
        position = int(number[1]) if number else next((i for i, s in enumerate(specs) if s.name == path.stem), 0)
        tensors[name or (specs[position].name if position < len(specs) else path.stem)] = array
    return tensors


def pair(files: Mapping[str, Mapping[str, Path]]) -> dict[str, dict[str, Path]]:
    """Turn files by input into files by sample, labelled and ordered as the first input's."""
    keyed = {name: _keys(name, found) for name, found in files.items()}
    if len({frozenset(keys) for keys in keyed.values()}) > 1:
        shorter = {name: trimmed(keys) for name, keys in keyed.items()}
        # Where neither pairs them all, the closer one shows which file is really the odd one out.
        keyed = max(keyed, shorter, key=lambda way: len(set.intersection(*map(set, way.values()))))
    for name, keys in keyed.items():
        for other, others in keyed.items():
            if alone := [label for key, label in keys.items() if key not in others]:
                raise InputError(
                    f"{files[name][alone[0]]} of input '{name}' has no partner among the {len(others)} files "
                    f"of input '{other}'.",
                    "Files are paired by name, as left/7.png with right/7.png or 7_left.png with 7_right.png.",
                )
    first = next(iter(keyed.values()))
    return {label: {name: files[name][keys[key]] for name, keys in keyed.items()} for key, label in first.items()}


def _keys(name: str, files: Mapping[str, Path]) -> dict[str, str]:
    keys: dict[str, str] = {}
    for label, path in files.items():
        twin = keys.setdefault(label.removesuffix(PurePosixPath(label).suffix), label)
        if twin != label:
            raise InputError(
                f"{files[twin]} and {path} of input '{name}' have the same name, so they cannot be paired.",
                "Narrow the pattern to one extension.",
            )
    return keys


def trimmed(keys: Mapping[str, str]) -> dict[str, str]:
    """Drop the words that all of an input's names begin or end with."""
    words = [re.findall(r"\d+|[^\W\d_]+|.", key, re.DOTALL) for key in keys]
    start = _common(words)
    end = _common([name[start:][::-1] for name in words])
    return {"".join(name[start : len(name) - end]): label for name, label in zip(words, keys.values(), strict=True)}


def _common(names: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*names, strict=False))))
