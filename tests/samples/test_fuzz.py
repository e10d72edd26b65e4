"""Whatever a file holds, the readers give a result or a clear error."""

import io
import json
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from orchestrator.core.errors import InputError
from orchestrator.core.tensors import Interface, SampleIndex, SampleInfo
from orchestrator.interop.polygraphy import write_inputs, write_results
from orchestrator.samples.outputs import write_outputs
from orchestrator.samples.store import read_folder, sample_path, write_tensors
from tests.samples.support import full, load, specs

SHAPE = (1, 3, 2, 2)
INTERFACE = Interface(inputs=specs(x=list(SHAPE)), outputs=specs(x=list(SHAPE)))
INDEX = SampleIndex(samples=[SampleInfo(label="s", shapes={})])
IMAGES = ["a.png", "a.jpg", "a.tif", "a.bmp", "a.gif", "a.webp"]
NAMES = ["a.npz", "a.npy", "a.bin", "a.pb", "inputs.json", "results.json", "trtexec.json", *IMAGES]
QUICK = settings(max_examples=40, derandomize=True, deadline=None, database=None)


@cache
def valid(name):
    array, buffer = full(1, *SHAPE), io.BytesIO()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_tensors(sample_path(folder, 0), {"x": array})
        write_inputs(folder, folder / "inputs.json")
        write_results(folder, folder / "results.json", "trt")
        (folder / "trtexec.json").write_text(json.dumps([{"name": "x", "dimensions": "1x3x2x2", "values": [1] * 12}]))
        np.savez_compressed(buffer, x=array)
        (folder / "a.npz").write_bytes(buffer.getvalue())
        np.save(folder / "a.npy", array)
        array.tofile(folder / "a.bin")
        onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / "a.pb")
        if name in IMAGES:
            Image.new("RGB", (2, 2)).save(folder / name)
        return (folder / name).read_bytes()


def read_both_ways(name, content):
    """How many of the two readers, of samples and of outputs, accept the file."""
    accepted = 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / name).write_bytes(content)

        def outputs():
            write_outputs({name: folder / name}, INTERFACE, INDEX, folder / "out")
            return list(read_folder(folder / "out"))

        for read in (lambda: load(folder, name, INTERFACE)[1], outputs):
            try:
                assert all(sample["x"].shape == SHAPE for sample in read())
                accepted += 1
            except InputError as error:
                assert error.fix
    return accepted


@pytest.mark.parametrize("name", NAMES)
def test_the_undamaged_files_load(name):
    assert read_both_ways(name, valid(name))


@pytest.mark.parametrize("name", NAMES)
@QUICK
@given(
    st.lists(st.tuples(st.integers(0, 999), st.integers(0, 3), st.binary(max_size=3)), max_size=3), st.integers(0, 999)
)
def test_damaged_files(name, edits, keep):
    content = bytearray(valid(name))
    for place, length, patch in edits:
        start = place % len(content)
        content[start : start + length] = patch
    read_both_ways(name, bytes(content[: keep or None]))


KEYS = st.sampled_from(["x", "lst", "outputs", "values", "array", "tensor", "name", "dimensions"])
LEAVES = st.none() | st.integers() | st.floats() | st.text(max_size=4) | KEYS


@settings(QUICK, max_examples=150)
@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8))
def test_json_of_any_structure(document):
    assert read_both_ways("a.json", json.dumps(document).encode()) == 0
