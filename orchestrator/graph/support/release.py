"""A release of TensorRT, as far as its ONNX parser differs from the others'."""

from typing import NamedTuple

_NEWEST = 99
_OPSETS = {(8, 5): 17, (9, 0): 19, (10, 0): 20, (10, 8): 22, (10, 14): 24}
"""The newest opset that the parser's documents claim, from each release on."""


class Since(NamedTuple):
    """The first release of each runtime that takes something. None: none does."""

    classic: tuple[int, int] | None = None
    rtx: tuple[int, int] | None = None


NEVER = Since()
ANY_RTX = (1, 0)


class Release(NamedTuple):
    rtx: bool = True
    major: int = _NEWEST
    minor: int = _NEWEST
    before_ampere: bool = False
    """Whether the GPU is older than the fused kernels for Attention."""

    @classmethod
    def of(cls, kind: str | None, version: str | None, capability: str | None = None) -> "Release":
        """What is left open counts as the newest. Without any TensorRT, that is TensorRT-RTX, which needs no GPU."""
        numbers = [int(part) for part in (version or "").split(".")[:2] if part.isdecimal()]
        major, minor = [*numbers, _NEWEST, _NEWEST][:2]
        return cls(kind != "tensorrt", major, minor, capability is not None and float(capability) < 8)

    def has(self, since: Since) -> bool:
        first = since.rtx if self.rtx else since.classic
        return first is not None and (self.major, self.minor) >= first

    @property
    def newest_opset(self) -> int | None:
        reached = [opset for first, opset in _OPSETS.items() if self.has(Since(first))]
        return max(reached) if reached and self.major <= 10 else None

    @property
    def title(self) -> str:
        number = ".".join(str(part) for part in (self.major, self.minor) if part != _NEWEST)
        return f"{'TensorRT-RTX' if self.rtx else 'TensorRT'} {number}".strip()
