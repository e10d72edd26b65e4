"""What the search decides, and what it learns of each try. A cached run needs these, so they import nothing slow."""

from orchestrator.core.findings import Finding
from orchestrator.core.measurements import Comparison
from orchestrator.core.record import Record
from orchestrator.core.report import Candidate, Evidence
from orchestrator.graph.plan import Choice


class Proposal(Record):
    """All that the search adds to the recipe's own precision settings."""

    raised: dict[str, Choice] = {}
    spelled_layernorms: bool = False
    """Leave LayerNorms as they were exported, because that engine is faster."""
    unrolled: list[str] = []
    """Narrow FP32 matrix products that are written as a Mul and a ReduceSum."""
    barriers: list[str] = []
    """Sampling nodes whose input is computed before them, not inside them."""

    def plus(self, raised: dict[str, Choice]) -> "Proposal":
        """Nodes that are already in that type keep their reason."""
        fresh = {name: new for name, new in raised.items() if name not in self.raised or self._gains(name, new)}
        return self.model_copy(update={"raised": self.raised | fresh})

    def identity(self) -> tuple[object, ...]:
        """Equal for proposals that give the same graph."""
        types = frozenset((name, choice.precision) for name, choice in self.raised.items())
        return types, self.spelled_layernorms, frozenset(self.unrolled), frozenset(self.barriers)

    def _gains(self, name: str, new: Choice) -> bool:
        return new.precision == "fp32" != self.raised[name].precision


class EngineTrial(Record):
    comparison: Comparison | None = None
    """None if the engine failed to build or to run."""
    failure: str | None = None
    latency_ms: float | None = None


class Found(Record):
    proposal: Proposal
    """The best plan; if it did not pass, the one that shows why."""
    passed: bool
    evidence: Evidence
    error_ratio: float | None = None
    latency_ms: float | None = None
    candidates: list[Candidate] = []
    findings: list[Finding] = []
