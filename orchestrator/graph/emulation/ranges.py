"""How large and how small a model's tensors get in FP32."""

from collections.abc import Sequence

from orchestrator.core.record import Record


class Extreme(Record):
    value: float
    sample: str


class Ranges(Record):
    """Finite values only, by tensor name. Mere copies of other tensors are left out."""

    high: dict[str, Extreme] = {}
    low: dict[str, Extreme] = {}
    least: dict[str, Extreme] = {}
    """The smallest magnitude above zero, for the tensors that were watched."""

    @classmethod
    def union(cls, parts: Sequence["Ranges"]) -> "Ranges":
        merged: dict[str, dict[str, Extreme]] = {"high": {}, "low": {}, "least": {}}
        for kind, ends in merged.items():
            further = max if kind == "high" else min
            for name, end in (item for part in parts for item in getattr(part, kind).items()):
                ends[name] = further(ends.get(name, end), end, key=lambda extreme: extreme.value)
        return cls(**merged)

    def peak(self, tensor: str) -> Extreme | None:
        ends = [end for end in (self.high.get(tensor), self.low.get(tensor)) if end is not None]
        return max(ends, key=lambda end: abs(end.value), default=None)
