"""What the rest of the tool knows of a prepared model without loading it."""

from orchestrator.core.findings import Finding
from orchestrator.core.record import Record
from orchestrator.core.tensors import Interface
from orchestrator.recipe.model import BlockKind


class NodeInfo(Record):
    name: str
    """Unique: the user's name where that is, else built from it."""
    op: str
    aliases: list[str] = []
    """Other names that select it: a name it shares with another node, or the function calls that it came from."""


class Block(Record):
    kind: BlockKind
    nodes: list[str]


class Outline(Record):
    nodes: list[NodeInfo]
    """Every node of the user's model, also the constants that became initializers."""
    blocks: list[Block] = []


class ModelFacts(Record):
    interface: Interface
    opset: int
    low_precision_nodes: list[str] = []
    """Heavy nodes that the model itself has in FP16 or BF16."""
    quantised: bool = False
    findings: list[Finding] = []
