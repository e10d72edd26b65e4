import jsonschema
import pytest
from pydantic import ValidationError

from orchestrator.recipe.model import Validation
from orchestrator.recipe.sources import SampleSource


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("a/*.npz", {"files": ["a/*.npz"]}),
        (["a", "b"], {"files": ["a", "b"]}),
        ({"random": 3}, {"random": {"count": 3}}),
        ({"inputs": {"x": "a"}}, {"inputs": {"x": {"files": ["a"]}}}),
        (
            {"files": "a", "resize": "256x384", "scale": "1/4", "mean": 0.5, "crop": 7},
            {"files": ["a"], "resize": [256, 384], "scale": 0.25, "mean": [0.5], "crop": [7]},
        ),
    ],
)
def test_short_forms_load_and_pass_the_schema(short, long):
    source = SampleSource.model_validate(short)
    assert source == SampleSource.model_validate(long) == SampleSource.model_validate_json(source.model_dump_json())
    jsonschema.validate({"samples": short}, Validation.model_json_schema())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({}, "give one of"),
        ({"files": "a", "random": 2}, "not files and random"),
        ({"files": "a", "depends": "b"}, "only for a loader"),
        ({"files": "a", "resize": 2, "letterbox": 2}, "not both"),
        ({"files": "a", "resize": "1x3x8x8"}, "height, width"),
        ({"files": "a", "scale": "1/0"}, "fraction"),
        ({"files": "a", "std": [1, 0, 1]}, "cannot be 0"),
        ({"inputs": {"x": {"scale": 1}}}, "no files"),
        ({"random": {"ranges": {"x": [2, 1]}}}, "low, high"),
    ],
)
def test_contradictions_are_refused(source, message):
    with pytest.raises(ValidationError, match=message):
        SampleSource.model_validate(source)
