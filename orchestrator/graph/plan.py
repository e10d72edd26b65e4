"""The precision plan: a type and a reason for every node that handles floats."""

from collections import Counter, defaultdict
from typing import Literal

from orchestrator.core.findings import Finding
from orchestrator.core.record import Record
from orchestrator.core.report import PlanGroup, PlanSummary
from orchestrator.core.tensors import Precision

FloatType = Literal["fp32", "fp16", "bf16"]
Origin = Literal["default", "neighbours", "static", "constant", "required", "search", "override"]
QUANTISED: tuple[Precision, ...] = ("int8", "fp8")


class Policy(Record):
    """The recipe's precision settings, as far as they shape a graph."""

    default: Precision | Literal["as-is"] = "fp16"
    unquantised: FloatType = "fp16"
    io: Literal["keep", "fp16"] = "keep"
    fuse_layernorm: bool = True
    weak: bool = False
    """Lower to layer constraints on an FP32 network, not to types in the graph."""

    @property
    def base(self) -> Precision | Literal["as-is"]:
        """The type of a node that nothing singles out and that is not quantised."""
        return self.unquantised if self.default in QUANTISED else self.default


class Choice(Record):
    precision: Precision
    origin: Origin = "default"
    reason: str = "default"
    heavy: bool = False


class Plan(Record):
    policy: Policy
    nodes: dict[str, Choice]
    rules: dict[str, dict[str, Precision]] = {}
    """For each override, the nodes that it decides."""
    clamps: dict[str, float] = {}
    """Nodes whose constants are cut to this magnitude."""
    fused: dict[str, str] = {}
    """Nodes that become part of one LayerNormalization, with its name."""
    findings: list[Finding] = []

    def float_type(self, node: str) -> Precision:
        """The type of the node's tensors in the graph. A quantised node's are those around its Q/DQ pairs."""
        precision = self.nodes[node].precision
        return self.policy.unquantised if precision in QUANTISED else precision

    def precisions(self) -> dict[str, Precision]:
        return {name: choice.precision for name, choice in self.nodes.items()}

    def computes_low(self) -> bool:
        """Whether any node does arithmetic in less than FP32."""
        return any(choice.precision != "fp32" and choice.origin != "neighbours" for choice in self.nodes.values())

    def uses_default(self) -> bool:
        """False for an "FP16" or "INT8" plan that has none of it left."""
        default = self.policy.default
        if default in QUANTISED:
            return default in self.precisions().values()
        return default in ("fp32", "as-is") or self.computes_low()

    def pins(self) -> dict[str, Precision]:
        """Layer constraints for weak typing.

        Nodes in the default type stay free: TensorRT fails a build that pins a type for which it has no kernel.
        """
        pinned: dict[str, Precision] = {}
        for name, choice in self.nodes.items():
            singled_out = choice.origin == "override" or choice.precision != self.policy.base
            if singled_out and choice.precision not in QUANTISED:
                pinned[self.fused.get(name, name)] = choice.precision
        return pinned

    def summary(self, mode: str) -> PlanSummary:
        groups: dict[tuple[Precision, str], list[str]] = defaultdict(list)
        for name, choice in self.nodes.items():
            if choice.origin == "override" or choice.precision not in (self.policy.default, self.policy.base):
                groups[choice.precision, choice.reason].append(name)
        return PlanSummary(
            mode=mode,
            default=self.policy.default,
            lowering="layer-constraints" if self.policy.weak else "typed-graph",
            nodes=Counter(choice.precision for choice in self.nodes.values()),
            heavy_nodes=Counter(choice.precision for choice in self.nodes.values() if choice.heavy),
            groups=[PlanGroup(precision=key[0], reason=key[1], nodes=nodes) for key, nodes in groups.items()],
            fused_layernorms=len(set(self.fused.values())),
        )
