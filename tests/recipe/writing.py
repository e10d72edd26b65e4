"""Recipes on disk, for the loader's tests."""

import pytest

from orchestrator.core.errors import InputError
from orchestrator.recipe.load import load_recipes

SMALLEST = """\
version: 1
model:
  path: model.onnx
validation:
  samples: data/*.npz
acceptance:
  outputs:
    flow: {mean_abs: 0.02}
"""


def write(folder, text=SMALLEST, name="flow.yaml"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def load(folder, text=SMALLEST, *settings):
    (loaded,) = load_recipes(write(folder, text), settings)
    return loaded.recipe


def refused(folder, text, *settings):
    with pytest.raises(InputError) as caught:
        load_recipes(write(folder, text), settings)
    return str(caught.value)


def with_model(line):
    return SMALLEST.replace("  path: model.onnx\n", f"  path: model.onnx\n  {line}\n")
