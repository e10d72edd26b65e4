"""ONNX's own operator tests, put through the rewrite: a seeded share, or all under TRT_RECIPE_EXHAUSTIVE=1."""

import os
import random
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from orchestrator.core.errors import InputError
from tests.graph.support import convert, fed_inputs, run

SHARE = 1.0 if os.environ.get("TRT_RECIPE_EXHAUSTIVE") else 0.2


def runs_in_float32(case):
    kinds = [value.type.tensor_type.elem_type for value in (*case.model.graph.input, *case.model.graph.output)]
    if onnx.TensorProto.FLOAT not in kinds:
        return False
    try:
        run(case.model, feed_of(case))
    except Exception:  # noqa: BLE001 - ONNX Runtime's exceptions share no base class
        return False
    return True


def feed_of(case):
    given = (np.asarray(value) if isinstance(value, np.generic) else value for value in case.data_sets[0][0])
    return dict(zip((value.name for value in fed_inputs(case.model)), given, strict=True))


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the generators overflow on purpose
        found = load_model_tests(kind="node")
    return list(filter(runs_in_float32, random.Random(0).sample(found, int(SHARE * len(found)))))


@pytest.mark.parametrize("low", ["fp16", "bf16"])
def test_none_comes_out_invalid_and_few_are_refused(cases, low):
    refused, broken = {}, {}
    for case in cases:
        try:
            convert(case.model, default=low).emulate(feed_of(case))
        except InputError as error:
            refused[case.name] = error.message
        except Exception as error:  # noqa: BLE001 - all are listed below
            broken[case.name] = repr(error)[:300]
    print(f"{low}: {len(cases)} models, {len(refused)} refused, {len(broken)} broken", *refused.items(), sep="\n")
    assert len(cases) > 100
    assert broken == {}
    assert len(refused) <= 0.02 * len(cases)
