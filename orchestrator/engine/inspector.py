"""Reads the engine inspector's JSON, whose keys and words differ between TensorRT versions."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.core.tensors import Precision

_TAG = re.compile(r"\[ONNX Layer: (.*?)(?: \| [^\x1e\x1f]*?)?\](?=[\x1e\x1f\n]|\s*\[ONNX Layer: |\s*$)")
# In this order, because `BFloat16` contains `Float16` and that contains `Float`.
_TYPE_WORDS: dict[Precision, tuple[str, ...]] = {
    "bf16": ("bfloat16", "bf16"),
    "fp16": ("half", "fp16", "float16"),
    "fp8": ("fp8", "float8"),
    "int8": ("int8",),
    "fp32": ("float", "fp32"),
}


@dataclass(frozen=True)
class Kernel:
    name: str
    kind: str
    """The inspector's `LayerType`, in lower case."""
    nodes: tuple[str, ...]
    inputs: frozenset[Precision]
    """The floating-point and quantised types among its inputs. Indices and masks are left out."""
    outputs: frozenset[Precision]

    @property
    def types(self) -> frozenset[Precision]:
        return self.inputs | self.outputs


def read_kernels(inspector: Mapping[str, Any]) -> list[Kernel]:
    """An engine built without detailed verbosity lists only names, which give kernels of no type."""
    listed = inspector.get("Layers", [])
    layers: list[Any] = [{"Name": layer} if isinstance(layer, str) else layer for layer in listed]
    return [
        Kernel(
            name=layer.get("Name", ""),
            kind=layer.get("LayerType", "").lower(),
            nodes=tuple(tagged_nodes(layer.get("Metadata", ""))),
            inputs=_types(layer.get("Inputs", [])),
            outputs=_types(layer.get("Outputs", [])),
        )
        for layer in layers
    ]


def tagged_nodes(metadata: str) -> list[str]:
    """The ONNX nodes that a layer's or a kernel's metadata names."""
    return list(dict.fromkeys(filter(None, _TAG.findall(metadata))))


def _types(tensors: list[dict[str, Any]]) -> frozenset[Precision]:
    texts = (tensor.get("Datatype") or tensor.get("Format/Datatype", "") for tensor in tensors)
    return frozenset(filter(None, map(_precision, texts)))


def _precision(text: str) -> Precision | None:
    text = text.lower().replace("uint8", "")
    return next((name for name, words in _TYPE_WORDS.items() if any(word in text for word in words)), None)
