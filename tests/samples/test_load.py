import io
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest

from orchestrator.core.tensors import Profile, Span
from orchestrator.recipe.sources import SampleSource
from orchestrator.samples.load import write_samples
from orchestrator.samples.locate import Split, source_files
from tests.samples.support import full, load, mentions, profile, refusal, takes

ROW = takes(x=["n", 3])
PAIR = takes(left=[1, 3], right=[1, 3])


def rows(folder, count):
    for number in range(count):
        np.savez(folder / f"{number}.npz", x=full(number, 1, 3), label=number)


def firsts(samples, name="x"):
    return [sample[name][:, 0].tolist() for sample in samples]


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)


@pytest.mark.parametrize("source", ["*.npz", ".", ["0.npz", "*.npz"]])
def test_archives_load_in_natural_order_with_only_the_inputs(tmp_path, source):
    rows(tmp_path, 11)
    (tmp_path / "notes.json").write_text("{}")
    index, samples = load(tmp_path, source, ROW)
    assert [info.label for info in index.samples] == [f"{number}.npz" for number in range(11)]
    assert firsts(samples) == [[number] for number in range(11)]
    assert list(samples[0]) == ["x"]


def test_labels_survive_a_moved_checkout(tmp_path):
    for checkout in "ab":
        save(tmp_path / checkout / "data/0.npy", full(0, 1))
    labels = [list(source_files(SampleSource(files=[f"{tmp_path / name}/data/*"]), tmp_path / name)) for name in "ab"]
    assert labels == [["0.npy"], ["0.npy"]]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": full(0, 3, 1)}, ["'x'", "3x1", "nx3"]),
        ({"x": full(0, 3)}, ["'x'", "batch dimension"]),
        ({"x": np.zeros((1, 3))}, ["'x'", "float64", "float32", "cast"]),
        ({"y": full(0, 1, 3)}, ["'x'", "'y'"]),
        ({"x": full(np.nan, 1, 3)}, ["'x'", "NaN"]),
        ({"x": np.array([{}])}, ["pickled"]),
        ({"x": np.array([["a"] * 3])}, ["str32", "float32"]),
    ],
)
def test_a_mismatch_names_file_and_cause(tmp_path, arrays, words):
    np.savez(tmp_path / "bad.npz", **arrays)
    assert mentions(refusal(tmp_path, "*.npz", ROW), "bad.npz", *words)


@pytest.mark.parametrize(("value", "dtype"), [(0.5, "int64"), (300, "uint8"), (1e6, "float16"), (2, "bool")])
def test_cast_refuses_what_does_not_fit(tmp_path, value, dtype):
    source, interface = {"files": "a.npy", "cast": True}, takes(x=(dtype, [1]))
    save(tmp_path / "a.npy", np.array([1.0]))
    assert load(tmp_path, source, interface)[1][0]["x"].dtype == dtype
    save(tmp_path / "a.npy", np.array([value]))
    assert mentions(refusal(tmp_path, source, interface), str(value), dtype)


def test_scalars_byte_order_and_bfloat16(tmp_path):
    np.savez(tmp_path / "a.npz", k=np.int64(5), x=np.array([1.5], ">f4"), b=full(2.5, 1))
    index, [sample] = load(tmp_path, "a.npz", takes(k=("int64", []), x=[1], b=("bfloat16", [1])))
    assert {name: array.tolist() for name, array in sample.items()} == {"k": 5, "x": [1.5], "b": [2.5]}
    assert index.samples[0].values == {"k": [5]}


@pytest.mark.parametrize("name", ["{side}/{n}.npy", "{n}_{side}.npy", "{side}-{n}.npy", "scene{n}/{side}.npy"])
def test_inputs_pair_by_name(tmp_path, name):
    for n in (1, 2, 10):
        save(tmp_path / name.format(side="left", n=n), full(n, 1, 3))
        save(tmp_path / name.format(side="right", n=n), full(-n, 1, 3))
    source = {"inputs": {side: name.format(side=side, n="*") for side in ("left", "right")}}
    _, samples = load(tmp_path, source, PAIR)
    assert (firsts(samples, "left"), firsts(samples, "right")) == ([[1], [2], [10]], [[-1], [-2], [-10]])
    (tmp_path / name.format(side="right", n=2)).rename(odd := tmp_path / "odd")
    save(tmp_path / name.format(side="right", n=3), np.load(odd))
    assert mentions(refusal(tmp_path, source, PAIR), name.format(side="left", n=2), "no partner")


def test_only_a_file_named_outright_serves_every_sample(tmp_path):
    for name in ("a1", "a2", "fixed"):
        save(tmp_path / f"{name}.npy", full(len(name), 1, 3))
    _, samples = load(tmp_path, {"inputs": {"left": "a*", "right": "fixed.npy"}}, PAIR)
    assert firsts(samples, "right") == [[5], [5]]
    assert "no partner" in refusal(tmp_path, {"inputs": {"left": "a*", "right": "fixed*"}}, PAIR)
    assert mentions(refusal(tmp_path, {"inputs": {"left": "a*"}}, PAIR), "left, right")
    assert "inputs:" in refusal(tmp_path, "*.npy", PAIR)


def test_folders_of_files_named_after_the_inputs(tmp_path):
    for n in range(2):
        save(tmp_path / f"data/{n}/left.npy", full(n, 1, 3))
        full(n + 5, 1, 3).tofile(tmp_path / f"data/{n}/right.bin")
    _, samples = load(tmp_path, "data", PAIR)
    assert (firsts(samples, "left"), firsts(samples, "right")) == ([[0], [1]], [[5], [6]])


@pytest.mark.parametrize("source", [".", "test_data_set_*"])
def test_onnx_test_data_sets(tmp_path, source):
    for n in range(2):
        (folder := tmp_path / f"test_data_set_{n}").mkdir()
        for file, value in {"input_0": n, "input_1": n + 5, "output_0": 9}.items():
            onnx.save_tensor(onnx.numpy_helper.from_array(full(value, 1, 3)), folder / f"{file}.pb")
    index, samples = load(tmp_path, source, PAIR)
    assert [info.label for info in index.samples] == ["test_data_set_0", "test_data_set_1"]
    assert (firsts(samples, "left"), firsts(samples, "right")) == ([[0], [1]], [[5], [6]])


def test_raw_files_need_the_exact_size(tmp_path):
    full(7, 2, 3).tofile(tmp_path / "a.bin")
    assert firsts(load(tmp_path, "a.bin", ROW, [profile(x=([1, 3], [2, 3], [4, 3]))])[1]) == [[7, 7]]
    half = takes(x=("float16", [2, 3]))
    assert mentions(refusal(tmp_path, "a.bin", half), "a.bin", "24 bytes", "takes 12")
    assert firsts(load(tmp_path, {"files": "a.bin", "dtype": "fp32", "shape": "2x3", "cast": True}, half)[1]) == [
        [7, 7]
    ]


def test_batching_keeps_or_refuses_the_remainder(tmp_path):
    rows(tmp_path, 6)
    assert firsts(load(tmp_path, {"files": ".", "batch": 2, "limit": 5}, ROW)[1]) == [[0, 1], [2, 3], [4]]
    assert "multiple of 4" in refusal(tmp_path, {"files": ".", "batch": 4}, takes(x=[4, 3]))
    assert "batch: 4" in refusal(tmp_path, ".", takes(x=[4, 3]))
    assert "cannot be batched" in refusal(tmp_path, {"files": ".", "batch": 2}, takes(x=["n", 3], label=("int64", [])))


@pytest.mark.parametrize(("share", "batch", "held"), [(0.01, 1, 1), (0.25, 1, 3), (0.99, 1, 11), (0.3, 4, 4)])
def test_a_split_is_disjoint_whole_and_seeded(tmp_path, share, batch, held):
    rows(tmp_path, 12)

    def side(held_out, seed=0):
        split = Split(share=share, seed=seed, held_out=held_out)
        _, samples = load(tmp_path, {"files": ".", "batch": batch}, takes(x=[batch, 3]), split=split)
        return [value for group in firsts(samples) for value in group]

    assert len(side(True)) == held
    assert sorted(side(True) + side(False)) == list(range(12))
    assert side(True) == side(True)
    assert any(side(True) != side(True, seed) for seed in (1, 2, 3))


def test_one_sample_cannot_be_split(tmp_path):
    rows(tmp_path, 1)
    assert "at least 2" in refusal(tmp_path, ".", ROW, split=Split(share=0.5, seed=0, held_out=True))


def test_a_sample_must_lie_in_one_profile(tmp_path):
    rows(tmp_path, 1)
    large, small = profile(x=([2, 3], [2, 3], [4, 3])), profile(x=([1, 3], [1, 3], [1, 3]))
    assert mentions(refusal(tmp_path, ".", ROW, [large]), "0.npz", "'x'", "1x3", "2x3 to 4x3")
    assert len(load(tmp_path, ".", ROW, [large, small])[1]) == 1


def test_random_data_is_seeded_ranged_and_flagged(tmp_path):
    interface = takes(x=["n", 50], ids=("int64", [200]), on=("bool", []), size=("int64", [2]))
    shapes = profile(x=([1, 50], [2, 50], [4, 50])).shapes
    profiles = [Profile(shapes=shapes, values={"size": Span(min=[1, 1], opt=[8, 9], max=[9, 9])})]

    def draw(seed):
        source = {"random": {"count": 2, "seed": seed, "ranges": {"x": [-3, -2], "ids": [4, 6]}}}
        return load(tmp_path, source, interface, profiles)

    index, (first, second) = draw(0)
    assert index.random and first["x"].shape == (2, 50) and first["size"].tolist() == [8, 9]
    assert -3 <= first["x"].min() < first["x"].max() <= -2 and set(first["ids"]) == {4, 5, 6}
    assert np.array_equal(first["x"], draw(0)[1][0]["x"])
    assert first["x"][0, 0] not in (second["x"][0, 0], draw(1)[1][0]["x"][0, 0])
    assert "model.shapes" in refusal(tmp_path, {"random": 1}, takes(x=[1, "t"]))
    assert "'y'" in refusal(tmp_path, {"random": {"ranges": {"y": [0, 1]}}}, ROW)


def test_missing_files_and_idle_keys_are_refused(tmp_path):
    assert mentions(refusal(tmp_path, "data/*.npz", ROW), "data/*.npz", str(tmp_path))
    rows(tmp_path, 1)
    assert "only for images" in refusal(tmp_path, {"files": ".", "scale": "1/255"}, ROW)
    assert "only for raw" in refusal(tmp_path, {"files": ".", "dtype": "float32"}, ROW)


@pytest.mark.parametrize(
    ("content", "word"),
    [(b"", "empty"), (b"version https://git-lfs.github.com/spec/v1", "lfs pull"), (b"PK", "damaged")],
)
def test_placeholder_files_have_their_own_messages(tmp_path, content, word):
    (tmp_path / "a.npz").write_bytes(content)
    assert word in refusal(tmp_path, "a.npz", ROW)


@pytest.mark.parametrize(("length", "word"), [(10**12, "limit"), (10**8, "truncated")])
def test_a_header_is_not_trusted(tmp_path, length, word):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (length,)})
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    assert word in refusal(tmp_path, "a.npy", ROW)


@pytest.mark.parametrize(("size", "word"), [(1 << 30, "200 times"), (1 << 33, "4 GiB")])
def test_an_archive_bomb_is_refused_unopened(tmp_path, size, word):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", b"")
        archive.infolist()[0].file_size = size
    assert word in refusal(tmp_path, "a.npz", ROW)


def test_memory_does_not_grow_with_the_number_of_samples(tmp_path):
    def peak(count):
        tracemalloc.start()
        write_samples(SampleSource(random=count), tmp_path, takes(x=[1 << 17]), [], tmp_path / str(count))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(30) < 1.2 * peak(3)
