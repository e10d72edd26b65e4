"""Each side reads the other's files, with the real Polygraphy."""

import base64
import io
import json

import numpy as np
import pytest
from polygraphy.comparator import RunResults
from polygraphy.json import load_json, save_json

from orchestrator.core.errors import InputError
from orchestrator.core.tensors import Interface, SampleIndex, SampleInfo
from orchestrator.interop.polygraphy import write_inputs, write_results
from orchestrator.samples.locate import output_files
from orchestrator.samples.outputs import write_outputs
from orchestrator.samples.store import read_folder, sample_path, write_tensors
from tests.samples.support import full, load, refusal, specs, takes

SAMPLES = [{"a/b:0": full(n, 2, 3), "array": np.array(n, np.int64)} for n in range(3)]
SPECS = specs(**{"a/b:0": [2, 3], "array": ("int64", [])})
INTERFACE = Interface(inputs=SPECS, outputs=SPECS)


@pytest.fixture
def store(tmp_path):
    for number, sample in enumerate(SAMPLES):
        write_tensors(sample_path(tmp_path / "store", number), sample)
    return tmp_path / "store"


def plain(samples):
    return [{name: (array.dtype, array.tolist()) for name, array in sample.items()} for sample in samples]


def results(**runners):
    run = RunResults()
    for name, outputs in runners.items():
        run.add(outputs, runner_name=name)
    return run


def imported(base, pattern, like=None):
    index = SampleIndex(samples=[SampleInfo(label="s", shapes={})] * len(SAMPLES))
    write_outputs(output_files([pattern], base), INTERFACE, index, base / "out", like)
    return plain(read_folder(base / "out"))


def test_polygraphy_reads_our_files(tmp_path, store):
    write_inputs(store, tmp_path / "in.json")
    write_results(store, tmp_path / "out.json", 'the "reference"')
    assert plain(load_json(str(tmp_path / "in.json"))) == plain(SAMPLES)
    assert plain(RunResults.load(str(tmp_path / "out.json"))['the "reference"']) == plain(SAMPLES)


def test_we_read_its_inputs_as_a_file_and_as_a_folder(tmp_path):
    save_json(SAMPLES, str(tmp_path / "in.json"))
    index, samples = load(tmp_path, "in.json", INTERFACE)
    assert plain(samples) == plain(SAMPLES) and index.samples[2].label == "in.json #3"
    for number, sample in enumerate(SAMPLES):
        save_json(sample, str(tmp_path / f"in/{number:010d}.json"))
    assert plain(load(tmp_path, "in", INTERFACE)[1]) == plain(SAMPLES)


def test_we_read_its_results_as_a_file_and_as_a_folder(tmp_path):
    run = results(any=SAMPLES)
    run.save(str(tmp_path / "run.json"))
    for number, iteration in enumerate(run.split()):
        iteration.save(str(tmp_path / f"run/{number:010d}.json"))
    assert imported(tmp_path, "run.json") == imported(tmp_path, "run") == plain(SAMPLES)
    assert "not inputs" in refusal(tmp_path, "run.json", INTERFACE)


def test_of_several_runners_only_tensorrts_is_a_candidate(tmp_path, store):
    results(**{"onnxrt-runner-N0": SAMPLES, "trt-runner-N0": SAMPLES[::-1]}).save(str(tmp_path / "run.json"))
    assert imported(tmp_path, "run.json", store) == plain(SAMPLES[::-1])
    with pytest.raises(InputError, match="2 runners"):
        imported(tmp_path, "run.json")


@pytest.mark.parametrize("save", [np.save, np.savez])
@pytest.mark.parametrize("encode", [lambda data: data.decode("latin-1"), lambda data: base64.b64encode(data).decode()])
def test_older_results(tmp_path, save, encode):
    def marked(kind, **fields):
        return {**fields, f"__polygraphy_encoded_{kind}": "polygraphy_serialized_json_type"}

    def lazy(array):
        save(buffer := io.BytesIO(), array)
        return {"values": marked("ndarray", array=encode(buffer.getvalue())), "polygraphy_class": "LazyNumpyArray"}

    outputs = [{name: lazy(array) for name, array in sample.items()} for sample in SAMPLES]
    iterations = [marked("IterationResult", outputs=each, runtime=1, runner_name="old") for each in outputs]
    (tmp_path / "old.json").write_text(json.dumps(marked("RunResults", lst=[["old", iterations]])))
    assert imported(tmp_path, "old.json") == plain(RunResults.load(str(tmp_path / "old.json"))["old"])


def test_torch_tensors_are_refused(tmp_path):
    (tmp_path / "in.json").write_text(json.dumps([{"x": {"tensor": "UEs=", "polygraphy_class": "Tensor"}}]))
    assert "Torch tensor" in refusal(tmp_path, "in.json", takes(x=[1]))
