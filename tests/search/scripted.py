"""A search whose errors, timings and clock are written by the test. The model and its plans are real."""

from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.core.measurements import Comparison, OutputError, Timing
from orchestrator.core.record import silent
from orchestrator.graph.rewrites.catalogue import CATALOGUE
from orchestrator.recipe.acceptance import OutputGate
from orchestrator.search.accuracy.blame import Blame, Link
from orchestrator.search.accuracy.in_emulation import EmulatedSearch
from orchestrator.search.accuracy.tracer import Traced
from orchestrator.search.bench import EngineRun
from orchestrator.search.budget import Budget
from orchestrator.search.candidate import Candidate
from orchestrator.search.find import Search
from orchestrator.search.goal import Goal
from orchestrator.search.judged_samples import JudgedSamples
from orchestrator.search.margin import Margin
from orchestrator.search.offers import Offers
from tests.graph.rewriting import parse, space_of

MODEL = """(float[1,6,3,3] x, float[1,7,9,2] grid, float[1,6,2,7] query, float[9,9] w) => (float[1,6,2,9] y) {
    a = Tanh(x)  sampled = GridSample(a, grid)  narrow = MatMul(query, sampled)  b = MatMul(narrow, w)
    c = Sigmoid(b)  d = MatMul(c, w)  y = Tanh(d) }"""
UNROLL, BARRIER = "unroll_matmul", "gridsample_barrier"
SHARES = {"node_c": 0.8, "node_a": 0.15, "node_d": 0.05}
"""Of the squared error."""


def rounding(scale):
    """Errors that fall as the nodes of `SHARES` are raised."""
    return lambda one: scale * sum(share for node, share in SHARES.items() if node not in one.raised) ** 0.5


def all_fp32(one):
    return one.label == "everything in FP32"


@dataclass
class Script:
    """Both the emulator and the bench.

    Errors are in multiples of the limit. An engine's may be a text, which is why it fails.
    """

    emulated: object = field(default_factory=lambda: rounding(0.5))
    engine: object = None
    ms: object = lambda one: 1 + len(one.raised) / 10
    cached_ms: object = lambda one: 1.0
    noise: float = 0.0
    parallel_builds: int = 6
    slow_builds: bool = False
    emulation_seconds: float = 0
    build_seconds: float = 0
    kernels: tuple = ()
    cut_out_gains: dict = field(default_factory=dict)
    """By site."""
    others: tuple = ()
    """The errors of further samples, as shares of the worst."""
    held_out: bool = False
    worth: int | None = None
    knobs: tuple = ()
    blamed: bool = True
    """Whether a trace finds the nodes of `SHARES`, or nothing."""
    now: float = 0
    rounds: int = 0
    cut: list = field(default_factory=list)
    built: list = field(default_factory=list)
    timed: list = field(default_factory=list)

    def search(self, folder, model=MODEL, **options):
        return self.search_in(space_of(parse(model, opset=20), folder), **options)

    def search_in(self, space, seconds=1000, builds=16, last=None, rewrites=(UNROLL, BARRIER), **aims):
        self.budget, goal = Budget(seconds, builds, lambda: self.now), Goal(**aims)
        emulated = EmulatedSearch(space, self.samples(), self, self.budget, silent, Margin(self.held_out))
        if self.worth:
            self.budget.be_thrifty(self.worth)
        self.offers = Offers(space, {}, CATALOGUE.keys() & rewrites)
        return Search(emulated, self, self.offers, Candidate(), goal, self.knobs).run(last)

    def samples(self):
        return JudgedSamples(Path(), Path(), ["only"], {"y": OutputGate(max_abs=1)}, Path())

    def emulate(self, one, predicts):
        self.now += self.emulation_seconds
        return _comparison(self.emulated(one), self.others)

    def screen(self, one, indices, predicts):
        return self.emulate(one, predicts=predicts)

    def trace(self, one, index, predicts):
        left = {node: share for node, share in SHARES.items() if self.blamed and node not in one.raised}
        links = [Link(source=n, reader=None, share=share / sum(left.values()), elements=0) for n, share in left.items()]
        return Traced(comparison=self.screen(one, [index], predicts), blame=Blame(links=links))

    def side_by_side(self, *jobs):
        for job in jobs:
            job()

    def run(self, candidates):
        self.now += self.build_seconds
        self.built += candidates
        self.rounds += 1
        errors = [(self.engine or self.emulated)(one) for one in candidates]
        return [
            EngineRun(failure=error)
            if isinstance(error, str)
            else EngineRun(_comparison(error, self.others), None, self.cached_ms(one), self.kernels)
            for one, error in zip(candidates, errors, strict=True)
        ]

    def time(self, candidates):
        """The GPU gets slower with every timing."""
        self.timed.append(candidates)
        drift = 1.5 ** (len(self.timed) - 1)
        return [Timing(ms=self.ms(one) * drift, noise=self.noise, copies=20) for one in candidates]

    def time_cut_outs(self, sites):
        self.cut += [site.node for site in sites]
        return {site: (Timing(ms=self.cut_out_gains[site.node], noise=0), Timing(ms=1, noise=0)) for site in sites}


def _comparison(error, others):
    values = {"y": {"max_abs": [error, *(share * error for share in others)]}}
    return Comparison(
        outputs={"y": OutputError(metrics={"max_abs": error})}, samples=1 + len(others), worst_values=values
    )
