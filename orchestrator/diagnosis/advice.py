"""Raised nodes as overrides that can be pasted into a recipe."""

import yaml

from orchestrator.graph.outline import Outline
from orchestrator.graph.plan import Choice


def overrides_text(raised: dict[str, Choice], outline: Outline, *, tested: bool) -> str:
    """YAML for `precision:`, with one rule for a kind of block where all of that kind are raised."""
    rules, left = [], dict(raised)
    for kind in dict.fromkeys(block.kind for block in outline.blocks):
        blocks = [block.nodes for block in outline.blocks if block.kind == kind]
        if all(nodes[0] in left and left[nodes[0]].precision == "fp32" for nodes in blocks):
            rules.append({"block": kind, "precision": "fp32"})
            left = {name: choice for name, choice in left.items() if not any(name in nodes for nodes in blocks)}
    rules += [
        {"name": node.name, "precision": left[node.name].precision} for node in outline.nodes if node.name in left
    ]
    note = "met the gate in emulation" if tested else "not tested yet; `trt-recipe diagnose` tests its advice"
    lines = [yaml.safe_dump(rule, default_flow_style=True, sort_keys=False, width=1 << 20).strip() for rule in rules]
    return "\n".join([f"overrides:  # {note}", *(f"  - {line}" for line in lines)])
