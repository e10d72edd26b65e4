import numpy as np
import pytest

from orchestrator.samples.overlap import shared_samples


@pytest.mark.parametrize("seed", range(20))
def test_rows_are_found_in_any_batches(seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(30, 2, 3))

    def batches(count):
        return [random.choice(30, random.integers(1, 5)) for _ in range(count)]

    def samples(groups):
        return [{"x": rows[group], "length": group % 2, "heat": np.float32(1)} for group in groups]

    ours, theirs = batches(8), batches(3)
    expected = [number for number, group in enumerate(ours) if np.isin(group, np.concatenate(theirs)).any()]
    assert shared_samples(samples(ours), samples(theirs)) == expected


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"ids": [101, 5, 102]}, {"ids": [101, 6, 102]}),
        ({"x": [[1, 2], [0, 0]]}, {"x": [[3, 4], [0, 0]]}),
        ({"left": [[1, 2]], "right": [[3, 4]]}, {"left": [[1, 2]], "right": [[5, 6]]}),
        ({"x": np.zeros((0, 2))}, {"x": np.zeros((0, 3))}),
    ],
)
def test_common_tokens_padding_or_one_common_input_are_no_overlap(ours, theirs):
    ours, theirs = ({name: np.array(value) for name, value in side.items()} for side in (ours, theirs))
    assert shared_samples([ours, theirs], [theirs]) == [1]
