"""Raised nodes as overrides that can be pasted into a recipe."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

import yaml

from orchestrator.graph.outline import NodeInfo, Outline, enclosing, in_module, numbered_alike
from orchestrator.graph.plan import Choice

Rule = dict[str, str]
_MOST_EXTRA = 3
"""Light nodes that a rule may take in for each that it has to."""
_NOTES = {
    "tested": "met the gate in emulation",
    "untested": "not tested yet; `trt-recipe diagnose` tests its advice",
    "estimated": "an estimate: no plan was found that meets the gate in emulation",
}


def overrides_text(rules: list[Rule], standing: str) -> str:
    """YAML for `precision:`. `standing` is `tested`, `untested` or `estimated`."""
    lines = [yaml.safe_dump(rule, default_flow_style=True, sort_keys=False, width=1 << 20).strip() for rule in rules]
    return "\n".join([f"overrides:  # {_NOTES[standing]}", *(f"  - {line}" for line in lines)])


def rules_for(
    raised: Mapping[str, Choice], outline: Outline, spared: Collection[str], light: Collection[str]
) -> list[Rule]:
    """Few rules that select the raised nodes. They may take in a few `light` ones too, but none that is `spared`."""
    rules, left = (
        list[Rule](),
        {name: str(choice.precision) for name, choice in raised.items() if not choice.accumulate},
    )
    retyped = set(left)
    for kind in dict.fromkeys(block.kind for block in outline.blocks):
        blocks = [block.nodes for block in outline.blocks if block.kind == kind]
        ends = (0, -1) if kind == "attention" else (0,)
        if all(left.get(nodes[end]) == "fp32" for nodes in blocks for end in ends):
            rules.append({"block": kind, "precision": "fp32"})
            left = {name: precision for name, precision in left.items() if not any(name in nodes for nodes in blocks)}
    # Later rules win, so FP32 comes last and no wider rule takes its nodes.
    for precision in sorted(set(left.values()), key=lambda precision: (precision == "fp32", precision)):
        wanted = [node for node in outline.nodes if left.get(node.name) == precision]
        barred = [node for node in outline.nodes if node.name in spared and node.name not in retyped]
        if precision != "fp32":  # a rule for whole modules would lower the nodes that must stay FP32
            barred = [node for node in outline.nodes if left.get(node.name) != precision]
        others = [node for node in outline.nodes if node.name in light and node.name not in raised]
        rules += [rule | {"precision": precision} for rule in _selectors(wanted, barred, others)]
    return [*rules, *_sum_rules([name for name, choice in raised.items() if choice.accumulate], outline, spared)]


def _sum_rules(names: Collection[str], outline: Outline, spared: Collection[str]) -> Iterator[Rule]:
    """By operator where most of its nodes need them. FP32 sums cost a matrix product little, and a Conv much."""
    wanted = [node for node in outline.nodes if node.name in names]
    counts = Counter(node.op for node in outline.nodes)
    whole = [op for op, count in Counter(node.op for node in wanted).items() if count > max(counts[op] / 2, 1)]
    barred = [node for node in outline.nodes if node.name in spared and node.name not in names]
    rules = [*({"op": op} for op in whole), *_selectors([node for node in wanted if node.op not in whole], barred, [])]
    return (rule | {"accumulate": "fp32"} for rule in rules)


class _Option(NamedTuple):
    module: str
    op: str | None = None
    name: str | None = None


def _selectors(wanted: list[NodeInfo], barred: list[NodeInfo], others: list[NodeInfo]) -> Iterator[Rule]:
    """For each node, the first of its options among those that select the most wanted nodes and no barred one."""
    takes, bars, extra = map(_taker, (wanted, barred, others))
    left = {node.name for node in wanted}
    for node in wanted:
        if node.name not in left:
            continue
        options = [
            each for each in _options(node) if not bars(each) and len(extra(each)) <= _MOST_EXTRA * len(takes(each))
        ]
        if best := max(options, key=lambda option: len(takes(option) & left), default=None):
            left -= takes(best)
            yield {key: text for key, text in best._asdict().items() if text}
        else:
            yield ({"module": glob.escape(node.module)} if node.module else {}) | {"name": node.name}


def _options(node: NodeInfo) -> list[_Option]:
    """The plainest first. A name tells attention's own products from those of the projections inside it."""
    own = [glob.escape(each) for each in enclosing(node.module)]
    paths = list(dict.fromkeys([*own, *map(numbered_alike, own)]))
    ending = glob.escape(re.sub("_[0-9]+$", "", "/".join(node.name.split("/")[-2:])))
    name = f"{'*/' * ('/' in ending)}{numbered_alike(ending)}*"
    plain = [_Option(path, op) for path in paths for op in (None, node.op)]
    return plain + [_Option(path, name=name) for path in dict.fromkeys([*own[:1], *map(numbered_alike, own[:1])])]


def _taker(nodes: list[NodeInfo]) -> Callable[[_Option], set[str]]:
    by_module: dict[str | None, list[NodeInfo]] = defaultdict(list)
    for node in nodes:
        by_module[node.module].append(node)

    @cache
    def inside(path: str) -> list[NodeInfo]:
        return [node for module, held in by_module.items() if in_module(module, path) for node in held]

    def selected(option: _Option) -> set[str]:
        alike = (node.name for node in inside(option.module) if option.op in (None, node.op))
        return {name for name in alike if option.name is None or fnmatchcase(name, option.name)}

    return selected
