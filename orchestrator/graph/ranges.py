"""How large and how small a model's tensors get in FP32."""

from orchestrator.core.record import Record


class Extreme(Record):
    value: float
    sample: str


class Ranges(Record):
    """Finite values only, by tensor name. Tensors inside subgraphs, and mere copies of others, are left out."""

    high: dict[str, Extreme] = {}
    low: dict[str, Extreme] = {}
    least: dict[str, Extreme] = {}
    """The smallest magnitude above zero, for the tensors that were watched."""

    def peak(self, tensor: str) -> Extreme | None:
        ends = [end for end in (self.high.get(tensor), self.low.get(tensor)) if end is not None]
        return max(ends, key=lambda end: abs(end.value), default=None)
