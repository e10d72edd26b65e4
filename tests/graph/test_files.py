"""Model files: external weights, and files that are not what they should be."""

import contextlib
import random

import numpy as np
import onnx
import pytest

from orchestrator.core.errors import InputError
from orchestrator.graph import values
from orchestrator.graph.files import external_files, load_model, save_model
from orchestrator.graph.plan import Policy
from orchestrator.graph.precision.lower import typed_graph
from orchestrator.graph.precision.planner import Planner
from orchestrator.graph.prepare.normalise import prepare_file
from tests.graph.support import parse

WEIGHT = np.linspace(-1, 1, 32 * 32, dtype=np.float32).reshape(32, 32)


def model():
    text = "(float[2,32] x) => (float[64] y) { a = MatMul(x, w)  b = Mul(a, k)  y = Reshape(b, s) }"
    return parse(text, w=WEIGHT, k=0.5, s=[-1])


def convert(path, folder, **options):
    ready = prepare_file(path)
    return save_model(typed_graph(ready.model, Planner(ready.model, Policy()).plan()), folder, **options)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "in").mkdir()
    path = tmp_path / "in" / "model.onnx"
    onnx.save(model(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def set_entry(path, key, text):
    proto = onnx.load(path, load_external_data=False)
    next(entry for entry in proto.graph.initializer[0].external_data if entry.key == key).value = text
    path.write_bytes(proto.SerializeToString())


@pytest.mark.parametrize(("limit", "files"), [(1 << 20, []), (0, ["model.onnx.data"])])
def test_external_weights_are_converted_in_pieces(path, tmp_path, monkeypatch, limit, files):
    monkeypatch.setattr(values, "PIECE", 100)
    assert external_files(path) == ["weights.bin"]
    out = convert(path, tmp_path / "out", inline_limit=limit)
    assert external_files(out) == files
    onnx.checker.check_model(out, full_check=True)
    stored = load_model(out).graph.initializers["w"].const_value
    np.testing.assert_array_equal(values.read_tensor(stored), WEIGHT.astype(np.float16), strict=True)


def test_a_link_to_a_model_finds_its_weights(path, tmp_path):
    (tmp_path / "link.onnx").symlink_to(path)
    assert convert(tmp_path / "link.onnx", tmp_path / "out").stat().st_size > WEIGHT.nbytes / 2


@pytest.mark.parametrize("location", ["../other.bin", "../in/weights.bin", "{outside}", "C:\\other.bin", "link.bin"])
def test_weights_cannot_lie_outside_the_folder(path, tmp_path, location):
    outside = tmp_path / "other.bin"
    outside.write_bytes(bytes(WEIGHT.nbytes))
    (path.parent / "link.bin").symlink_to(outside)
    set_entry(path, "location", location.format(outside=outside))
    with pytest.raises(InputError, match="outside the model's folder"):
        load_model(path)


@pytest.mark.parametrize(
    ("key", "text", "words"),
    [
        ("location", "gone.bin", "missing"),
        ("offset", "4000", "truncated"),
        ("offset", "-4", "offset or length"),
        ("offset", "four", "not a valid"),
        ("length", "8", "offset or length"),
    ],
)
def test_bad_references_to_weights(path, key, text, words):
    set_entry(path, key, text)
    with pytest.raises(InputError, match=words):
        load_model(path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (model().SerializeToString()[:2000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (b"PK\x03\x04", "zip archive"),
        (b"<!DOCTYPE html>", "web page"),
        (b"just some words", "not an ONNX model"),
    ],
    ids=range(6),
)
def test_other_files_get_their_own_message(tmp_path, content, words):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(InputError, match=words) as caught:
        load_model(tmp_path / "bad.onnx")
    assert "bad.onnx" in caught.value.message


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        load_model(tmp_path / "none.onnx")


def test_a_weight_with_too_few_bytes(tmp_path):
    proto = model()
    proto.graph.initializer[0].raw_data = bytes(2000)
    onnx.save(proto, tmp_path / "bad.onnx")
    with pytest.raises(InputError, match="'w' has 2,000 of its 4,096 bytes"):
        load_model(tmp_path / "bad.onnx")


def test_damage_gives_a_result_or_a_clear_error(tmp_path):
    text = """(float[2,2] x, bool c) => (float[2,2] y) {
        k = Constant<value_float=2.0>()  a = MatMul(x, w)  m = ReduceMean<axes=[1]>(a)  d = Div(a, m)
        y = If(c) <then_branch = t () => (float[2,2] r) { r = Pow(d, k) },
                   else_branch = e () => (float[2,2] s) { s = CastLike(x, d) }> }"""
    data, rng, converted = parse(text, w=(2, 2)).SerializeToString(), random.Random(0), 0
    for _ in range(600):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        (tmp_path / "model.onnx").write_bytes(damaged)
        with contextlib.suppress(InputError):
            converted += convert(tmp_path / "model.onnx", tmp_path / "out").exists()
    assert 0 < converted < 600
