"""What trtexec prints and exports, in the forms of its source."""

import numpy as np
import pytest

from orchestrator.core.errors import InputError
from orchestrator.interop import trtexec_reports as reports
from orchestrator.samples.json_files import read_outputs
from orchestrator.samples.trtexec_bytes import as_eight_bits


@pytest.mark.parametrize(
    ("log", "release"),
    [
        ("&&&& RUNNING TensorRT.trtexec [TensorRT v8502] # trtexec", "8.5.2"),
        ("&&&& RUNNING TensorRT.trtexec [TensorRT v101601] [b11] # trtexec", "10.16.1"),
        ("[TensorRT v8510]\n[I] TensorRT version: 8.5.10\n", "8.5.10"),
        ("&&&& RUNNING TensorRT.trtexec # trtexec", None),
    ],
)
def test_the_release(log, release):
    assert reports.release_in(log) == release


def test_the_device_and_its_memory():
    log = "[I] Selected Device: Orin\r\n[I] Selected Device ID: 0\n[I] Compute Capability: 8.7\n"
    assert (reports.device_in(log).name, reports.device_in(log).capability) == ("Orin", "8.7")
    assert reports.device_memory_in("", "Created execution context with device memory size: 1.5 MiB") == 3 << 19


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", "[1]", '[{"computeMs": 0}]', '[{"computeMs": NaN}]', "[" * 10**5], ids=len
)
def test_damaged_times_are_bad_input_and_damaged_layers_show_nothing(tmp_path, text):
    (path := tmp_path / "file.json").write_text(text)
    with pytest.raises(InputError, match="exportTimes"):
        reports.read_latency(path, {})
    assert reports.read_layers(path) == {} and reports.read_layer_times(path, {}, {}) == []


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("raw", [True, False])
def test_eight_bit_outputs_come_back_whether_printed_as_bytes_or_as_numbers(tmp_path, dtype, raw):
    rng = np.random.default_rng(0)
    awkward = [b'"', b'""', b" ", b"]", b", ]\n}", b"7", b"0123", b"\0\1", b"\xff\\", bytes(range(256)) * 3]
    for data in [*awkward, *(rng.choice(list(b', ]"\n}09\0'), n).astype("u1").tobytes() for n in range(1, 60))]:
        wanted = np.frombuffer(data, dtype)
        items = b", ".join(each.tobytes() if raw else b"%d" % each for each in wanted)
        entry = b'{ "name" : "%s"\n  , "dimensions" : "%d"\n  , "values" : [ %s ]\n  }\n'
        text = b"[\n  %s, %s]\n" % (entry % (b"y", len(data), items), entry % (b"z", 2, b"1, 2.5"))
        (path := tmp_path / "out.json").write_bytes(text)
        [read] = read_outputs(path, None)
        assert as_eight_bits(read()["y"], dtype, wanted).tolist() == wanted.tolist()
        assert read()["z"].tolist() == [1, 2.5]
