import numpy as np
import onnx
import pytest

from orchestrator.core.errors import InputError
from orchestrator.core.tensors import Interface, SampleIndex, SampleInfo
from orchestrator.samples.locate import output_files
from orchestrator.samples.outputs import write_outputs
from orchestrator.samples.store import read_folder, sample_path, write_tensors
from tests.samples.support import full, specs


def imported(base, count, like=None, **outputs):
    index = SampleIndex(samples=[SampleInfo(label="s", shapes={})] * count)
    files = output_files(["."], base)
    write_outputs(files, Interface(inputs=[], outputs=specs(**outputs)), index, base / ".out", like)
    return list(read_folder(base / ".out"))


def trtexec(path, *outputs):
    entries = [f'{{ "name" : "{n}"\n  , "dimensions" : "{d}"\n  , "values" : [ {v} ]\n  }}\n' for n, d, v in outputs]
    path.write_text("[\n  " + ", ".join(entries) + "]\n")


def test_numpy_files_and_test_data_sets_in_order(tmp_path):
    for folder in "123":
        (tmp_path / folder).mkdir()
    np.savez(tmp_path / "1/all.npz", a=full(1, 2), b=full(2, 2))
    for position, name in enumerate("ab"):
        np.save(tmp_path / f"2/{name}.npy", full(3 + position, 2))
        onnx.save_tensor(onnx.numpy_helper.from_array(full(5 + position, 2)), tmp_path / f"3/output_{position}.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(full(9, 2)), tmp_path / "3/input_0.pb")
    assert [(s["a"][0], s["b"][0]) for s in imported(tmp_path, 3, a=[2], b=[2])] == [(1, 2), (3, 4), (5, 6)]


def test_trtexec_json_with_its_own_spellings(tmp_path):
    values = "1.5e-03, nan, -nan, -nan(ind), 1.#QNAN, inf, -inf, -1.#INF"
    trtexec(tmp_path / "a.json", ("nan_inf", "2x4", values), ("ids", "2", f"1, {2**60 + 1}"), ("on", "", "1"))
    [sample] = imported(tmp_path, 1, nan_inf=[2, 4], ids=("int64", [2]), on=("bool", []))
    expected = np.array([[1.5e-3, np.nan, np.nan, np.nan], [np.nan, np.inf, -np.inf, -np.inf]], np.float32)
    np.testing.assert_array_equal(sample["nan_inf"], expected, strict=True)
    assert sample["ids"].tolist() == [1, 2**60 + 1] and sample["on"].item() is True


def test_the_reference_gives_unresolved_dimensions(tmp_path):
    trtexec(tmp_path / "a.json", ("y", "-1x2", "1, 2, 3, 4"))
    write_tensors(sample_path(tmp_path / ".like", 0), {"y": full(0, 2, 2)})
    assert imported(tmp_path, 1, tmp_path / ".like", y=["n", 2])[0]["y"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("output", "count", "message"),
    [
        (("y", "2", "1, 2"), 2, "1 sets of outputs.*2 validation samples"),
        (("z", "2", "1, 2"), 1, "lacks the output 'y'.*'z'"),
        (("y", "2", "1"), 1, "1 values for dimensions 2"),
        (("y", "1x2", "1, 2"), 1, "'y' is 1x2, but the model gives 2"),
    ],
)
def test_wrong_outputs_are_refused(tmp_path, output, count, message):
    trtexec(tmp_path / "a.json", output)
    with pytest.raises(InputError, match=message):
        imported(tmp_path, count, y=[2])
