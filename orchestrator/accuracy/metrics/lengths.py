"""Outputs whose length depends on their values, such as synthesised speech."""

from orchestrator.accuracy.metrics.pair import Pair
from orchestrator.samples.store import Array


def lengths(pair: Pair) -> dict[str, float]:
    sizes = zip(pair.all_reference[pair.name].shape, pair.all_candidate[pair.name].shape, strict=True)
    expected, actual = next(((ours, theirs) for ours, theirs in sizes if ours != theirs), (1, 1))
    difference = abs(actual - expected)
    return {"max_length_diff": float(difference), "max_length_rel": difference / max(expected, 1)}


def common_part(reference: Array, candidate: Array) -> tuple[Array, Array]:
    """Both sides cut to the shorter one's length, if they differ along a single axis."""
    sizes = list(zip(reference.shape, candidate.shape, strict=False))
    if reference.ndim != candidate.ndim or sum(ours != theirs for ours, theirs in sizes) != 1:
        return reference, candidate
    part = tuple(slice(min(pair)) for pair in sizes)
    return reference[part], candidate[part]
