"""Says which output feeds which input. A cached run imports this, so it stays free of NumPy."""

from collections.abc import Mapping

from orchestrator.core.errors import InputError
from orchestrator.core.record import Record
from orchestrator.core.tensors import Interface, TensorSpec
from orchestrator.recipe.patterns import renamed, unknown

_KEY = "validation.feedback"


class Feedback(Record):
    links: dict[str, str]
    """The input that each output becomes."""
    steps: int | None = None
    """The length of a sequence."""


def find_links(patterns: Mapping[str, str], interface: Interface) -> dict[str, str]:
    inputs, outputs = ({spec.name: spec for spec in specs} for specs in (interface.inputs, interface.outputs))
    links: dict[str, str] = {}
    # Exact names come last, and so win.
    for pattern in sorted(patterns, key=lambda pattern: len(pattern.replace("*", "")) + 1e6 * (pattern in outputs)):
        found = {name: target for name in outputs if (target := renamed(name, pattern, patterns[pattern]))}
        if not found:
            raise unknown(pattern, list(outputs), "output", _KEY)
        links |= found
    fed: dict[str, str] = {}
    for output, name in links.items():
        if name not in inputs:
            raise unknown(name, list(inputs), "input", f"For '{output}', {_KEY}")
        if fed.setdefault(name, output) != output:
            raise InputError(f"{_KEY} feeds '{name}' from both '{fed[name]}' and '{output}'.", "Remove one of them.")
        _check_fit(outputs[output], inputs[name])
    return links


def _check_fit(output: TensorSpec, target: TensorSpec) -> None:
    ours, theirs = output.shape, target.shape
    differ = ours is not None and theirs is not None and len(ours) != len(theirs)
    sizes = zip(ours or (), theirs or (), strict=False)
    differ |= any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
    if differ or ("float" in output.dtype) != ("float" in target.dtype):
        raise InputError(
            f"{_KEY} feeds '{output.name}' ({output.dtype} {ours}) to '{target.name}' ({target.dtype} {theirs}).",
            "An output can feed only an input of its own shape and kind of number.",
        )
