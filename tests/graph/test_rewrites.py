"""Every entry of the catalogue, on its own example, and what all of them share."""

import numpy as np
import pytest

from orchestrator.graph.precision.selectors import Selection
from orchestrator.graph.rewrites.catalogue import CATALOGUE
from orchestrator.graph.rewrites.rewrite import NodeRewrite
from orchestrator.search.candidate import Candidate
from orchestrator.search.lock_form import pack, unpack
from orchestrator.search.offers import Offers
from tests.graph.rewriting import feed_for, parse, results, space_of


@pytest.mark.parametrize(("default", "tolerance"), [("fp32", 2e-5), ("fp16", 2e-2)])
@pytest.mark.parametrize("name", CATALOGUE)
def test_a_rewrite_changes_its_example_and_not_the_result(tmp_path, name, default, tolerance):
    model = parse(CATALOGUE[name].example)
    space, feeds = space_of(model, tmp_path, default=default), [feed_for(model, seed) for seed in range(3)]
    candidate = Offers(space, {}, [name]).adding(Candidate(), name)
    assert candidate.rewrites[name] and unpack(pack(candidate, space), space) == candidate
    (before, expected), (after, actual) = (results(space, rewrites, feeds) for rewrites in ({}, candidate.rewrites))
    assert before != after
    np.testing.assert_allclose(actual, expected, atol=max(tolerance, 2e-3 * CATALOGUE[name].approximates))


class Squared(NodeRewrite):
    name = "squared"

    def accepts(self, node):
        return node.op_type == "Abs"

    def write(self, new, node):
        return new.main("Sqrt", new.op("Mul", node.inputs[0], node.inputs[0]))


@pytest.fixture
def squared(monkeypatch):
    monkeypatch.setitem(CATALOGUE, "squared", Squared())
    return parse("(float[4] x) => (float[4] y) { a = Abs(x)  y = Tanh(a) }"), {"squared": ["node_a"]}


def test_the_nodes_that_a_rewrite_adds_inherit_overrides_and_are_audited_and_pinned(tmp_path, squared):
    model, rewrites = squared
    space = space_of(model, tmp_path, [Selection("rule", "fp32", ["node_a"])], weak=True)
    plan, both = space.plan(candidate := Candidate(rewrites=rewrites)), {"node_a": "fp32", "node_a/part/Mul": "fp32"}
    assert plan.rules == {"rule": both} and plan.pins() == both
    assert [node.op_type for node in space.weak(plan, candidate).graph] == ["Mul", "Sqrt", "Tanh"]


def test_the_nodes_that_a_rewrite_adds_are_raised_with_their_site(tmp_path, squared):
    model, rewrites = squared
    space = space_of(model, tmp_path)
    plan = space.plan(Candidate(space.units.to_fp32(["node_a"], "to test"), rewrites))
    assert plan.precisions() == {"node_a/part/Mul": "fp32", "node_a": "fp32", "node_y": "fp16"}
