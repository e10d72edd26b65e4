import numpy as np

from orchestrator.core.tensors import Profile, SampleIndex, Span
from orchestrator.samples.fit import describe
from orchestrator.samples.probes import write_probes
from orchestrator.samples.store import read_folder, sample_path, write_tensors
from tests.samples.support import full, profile, takes


def probes(folder, samples, interface, *profiles):
    for number, sample in enumerate(samples):
        write_tensors(sample_path(folder / "real", number), sample)
    index = SampleIndex(samples=[describe("real", sample) for sample in samples])
    result = write_probes(folder / "real", index, interface, list(profiles), folder / "probes")
    return result, list(read_folder(folder / "probes"))


def test_text_probes_keep_valid_ids_and_a_real_token(tmp_path):
    samples = [{"ids": np.array([[0, 0, n, n + 1]]), "mask": np.array([[0, 0, 1, 1]])} for n in (5, 7)]
    span = ([1, 1], [1, 4], [3, 9])
    interface = takes(ids=("int64", ["n", "t"]), mask=("int64", ["n", "t"]))
    index, (least, most, same) = probes(tmp_path, samples, interface, profile(ids=span, mask=span))
    assert [info.label for info in index.samples] == ["profile min", "profile max", "identical rows"]
    assert least["mask"].tolist() == [[1]]
    assert most["ids"].shape == (3, 9) and set(most["ids"].flat) == {0, 5, 6, 7, 8}
    assert index.identical_rows == 2 and same["ids"].tolist() == [[0, 0, 5, 6]] * 2


def test_shape_inputs_follow_the_corner_and_rule_out_identical_rows(tmp_path):
    shapes = profile(x=([1, 2], [2, 2], [4, 2])).shapes
    ranges = Profile(shapes=shapes, values={"size": Span(min=[2], opt=[4], max=[8])})
    samples = [{"x": full(1, 2, 2), "size": np.array([4])}]
    index, made = probes(tmp_path, samples, takes(x=["n", 2], size=("int64", [1])), ranges)
    assert [(sample["x"].size, sample["size"].item()) for sample in made] == [(2, 2), (8, 8)]
    assert index.identical_rows is None


def test_a_static_model_needs_none(tmp_path):
    assert probes(tmp_path, [{"x": full(1, 2, 2)}], takes(x=[2, 2]), Profile())[1] == []
