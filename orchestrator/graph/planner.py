"""Turns a policy, overrides and the search's choices into a plan."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import onnx_ir as ir

from orchestrator.core.errors import InputError
from orchestrator.core.findings import Finding, listing
from orchestrator.core.tensors import Precision
from orchestrator.graph.constants import Outlier, find_outliers
from orchestrator.graph.dataflow import index_arithmetic, learned_nodes, static_nodes
from orchestrator.graph.followers import follow
from orchestrator.graph.fuse import find_fusions
from orchestrator.graph.onnx_api import opset_of
from orchestrator.graph.ops import DECIDERS, HEAVY
from orchestrator.graph.plan import QUANTISED, Choice, Origin, Plan, Policy
from orchestrator.graph.quantisable import quantisable
from orchestrator.graph.selectors import Selection
from orchestrator.graph.signature import moves_only, signature_of
from orchestrator.graph.values import name_of, op_of, precision_of

_OUTLIER_NOTES = {
    "mask": ("constant-clamped", "a mask, which works as well when cut to FP16's range"),
    "bound": ("constant-clamped", "a bound that no FP16 value reaches, so it is cut to FP16's range"),
    "large": ("constant-out-of-range", "too large for FP16, so the nodes that read it stay in FP32"),
    "small": ("constant-out-of-range", "too small for FP16, so the nodes that depend on it stay in FP32"),
}


class Planner:
    """Analyses a prepared model once, and then makes any number of plans for it."""

    def __init__(self, model: ir.Model, policy: Policy, selections: Sequence[Selection] = ()) -> None:
        self.model, self.policy = model, policy
        nodes, opset = list(model.graph.all_nodes()), opset_of(model)
        self.signatures = {node: found for node in nodes if (found := signature_of(node, opset))}
        self.by_name = {name_of(node): node for node in self.signatures}
        self.static = static_nodes(nodes)
        self.fusions = find_fusions(model) if policy.fuse_layernorm else []
        self._learned = learned_nodes(nodes)
        self._indexing = index_arithmetic(self.signatures, self._learned)
        self._findings: list[Finding] = []
        self.overrides = self._resolve(selections)

    @cached_property
    def outliers(self) -> list[Outlier]:
        wants_fp16 = self.policy.base == "fp16" or any(c.precision == "fp16" for c in self.overrides.values())
        return find_outliers(self.signatures, self._learned) if wants_fp16 else []

    def plan(self, raised: Mapping[str, Choice] | None = None) -> Plan:
        """`raised` holds the search's choices, which yield to overrides and to what a node can be."""
        choices = self._settle(raised or {})
        settled = {node: self._float_type(choice.precision) for node, choice in choices.items()}
        for node, precision in follow(self.signatures, settled, self.boundary(), self._fallback).items():
            choices[node] = self._choice(node, precision, "neighbours", "passes on the type of its neighbours")
        fused = self._fused(choices)
        rules: dict[str, dict[str, Precision]] = defaultdict(dict)
        for node, choice in self.overrides.items():
            rules[choice.reason.removeprefix("override ")][name_of(node)] = choice.precision
        relevant = [outlier for outlier in self.outliers if name_of(outlier.node) not in fused]
        clamped = [o for o in relevant if o.clamp and self._float_type(choices[o.node].precision) == "fp16"]
        guarded = [o for o in relevant if not o.clamp and o.node not in self.static]
        return Plan(
            policy=self.policy,
            nodes={name_of(node): choices[node] for node in self.signatures},
            rules=rules,
            clamps={name_of(outlier.node): outlier.clamp for outlier in clamped if outlier.clamp},
            fused=fused,
            findings=[*self._findings, *self._outlier_findings(clamped + guarded, choices)],
        )

    def boundary(self) -> dict[ir.Value, Precision]:
        """The inputs and outputs whose type the recipe changes."""
        interface = (*self.model.graph.inputs, *self.model.graph.outputs)
        return {value: "fp16" for value in interface if self.policy.io == "fp16" and precision_of(value) == "fp32"}

    def follows(self, node: ir.Node) -> bool:
        return moves_only(node) or op_of(node) in DECIDERS

    def can_be(self, node: ir.Node, precision: Precision) -> bool:
        signature = self.signatures[node]
        if node in self._indexing and precision != "fp32":
            return precision == signature.native
        if precision in QUANTISED:
            return self.policy.unquantised in signature.allowed and quantisable(node, precision, self.static)
        return precision in signature.allowed

    @property
    def _fallback(self) -> Precision:
        return "fp32" if self.policy.base == "as-is" else self.policy.base

    def _float_type(self, precision: Precision) -> Precision:
        return self.policy.unquantised if precision in QUANTISED else precision

    def _choice(self, node: ir.Node, precision: Precision, origin: Origin, reason: str) -> Choice:
        return Choice(precision=precision, origin=origin, reason=reason, heavy=op_of(node) in HEAVY)

    def _settle(self, raised: Mapping[str, Choice]) -> dict[ir.Node, Choice]:
        """Decide all nodes but those that follow their neighbours."""
        in_fusion = {node for fusion in self.fusions for node in fusion.nodes}
        guards = {
            node: f"depends on the constant {outlier.value:.3g}, which FP16 cannot hold"
            for outlier in self.outliers
            if not outlier.clamp and outlier.node not in in_fusion and self.policy.base == "fp16"
            for node in outlier.reach
        }
        choices = {}
        for node in self.signatures:
            found = raised.get(name_of(node))
            if node in self.overrides:
                choices[node] = self.overrides[node]
            elif (
                found is not None
                and self.can_be(node, found.precision)
                and not (node in guards and found.precision != "fp32")
            ):
                choices[node] = self._choice(node, found.precision, found.origin, found.reason)
            elif node in guards and self.can_be(node, "fp32"):
                choices[node] = self._choice(node, "fp32", "constant", guards[node])
            elif (choice := self._unprompted(node)) is not None:
                choices[node] = choice
        return choices

    def _unprompted(self, node: ir.Node) -> Choice | None:
        signature, default, base = self.signatures[node], self.policy.default, self.policy.base
        if default == "as-is" or base == "as-is":
            return self._choice(node, signature.native, "default", "the model's own type")
        if signature.plugin:
            return self._choice(node, signature.native, "required", "a plugin, whose types are unknown")
        if node in self._indexing:
            return self._choice(node, signature.native, "required", "computes a size, an index or a scale")
        if not self.can_be(node, base):
            return self._choice(node, signature.native, "required", f"this operator has no {base.upper()} form")
        if self.follows(node) and base != "fp32":
            return None
        if node in self.static and op_of(node) not in HEAVY and base != "fp32":
            return self._choice(node, signature.native, "static", "computed from constants and shapes alone")
        return self._choice(node, default if self.can_be(node, default) else base, "default", "default")

    def _fused(self, choices: Mapping[ir.Node, Choice]) -> dict[str, str]:
        """A LayerNorm whose nodes differ in type stays spelled out, so that each gets the type it was given."""
        fused = {}
        for fusion in self.fusions:
            types = {choices[node].precision for node in fusion.nodes if choices[node].origin != "neighbours"}
            if len(types) == 1:
                fused |= {name_of(node): fusion.name for node in fusion.nodes}
        return fused

    def _resolve(self, selections: Sequence[Selection]) -> dict[ir.Node, Choice]:
        """Later rules win. No rule loses a node without a word."""
        decided: dict[ir.Node, Choice] = {}
        for selection in reversed(selections):
            rule, precision = selection.rule, selection.precision
            nodes = [self.by_name[name] for name in selection.nodes if name in self.by_name]
            able = [node for node in nodes if self.can_be(node, precision)]
            unable = [name_of(node) for node in nodes if not self.can_be(node, precision) and node not in decided]
            refusal = f"The override {rule} selects {listing(unable)}, which cannot be {precision.upper()}."
            if unable and not able:
                raise InputError(refusal, "Remove the rule, or select other nodes.", code="impossible-override")
            if unable:
                self._findings.append(Finding(code="override-partial", nodes=unable, message=refusal))
            if not nodes:
                message = f"The override {rule} has no effect: it selects no node that computes with floats."
                self._findings.append(Finding(code="override-no-effect", nodes=selection.nodes, message=message))
            elif all(node in decided for node in nodes):
                message = f"The override {rule} has no effect: later rules decide all of its {len(nodes)} nodes."
                self._findings.append(Finding(code="override-shadowed", nodes=selection.nodes, message=message))
            for node in able:
                decided.setdefault(node, self._choice(node, precision, "override", f"override {rule}"))
        self._findings.reverse()
        return {node: decided[node] for node in self.signatures if node in decided}

    def _outlier_findings(self, outliers: Sequence[Outlier], choices: Mapping[ir.Node, Choice]) -> list[Finding]:
        alike: dict[tuple[str, float, bool], list[Outlier]] = defaultdict(list)
        for outlier in outliers:
            lost = not outlier.clamp and choices[outlier.node].precision == "fp16"
            if lost or outlier.clamp or self.policy.base == "fp16":
                alike[outlier.role, outlier.value, lost].append(outlier)
        findings = []
        for (role, value, lost), group in alike.items():
            code, note = _OUTLIER_NOTES[role]
            nodes = [name_of(outlier.node) for outlier in group]
            note = "outside FP16's range, and lost because an override makes its node FP16" if lost else note
            message = f"The constant {value:.3g} in {listing(nodes, 2)} is {note}."
            findings.append(
                Finding(
                    code=code,
                    severity="warning" if lost else "info",
                    nodes=nodes,
                    message=message,
                    tensor=group[0].tensor,
                    value=value,
                )
            )
        return findings
