"""Brings the data of an older lock file to the current version. Nothing else knows the older forms."""

from typing import Any

LOCK_VERSION = 5
SHAPES = "shapes"
"""The part of `found_for` that only a model with dynamic inputs has."""
ANY = "any"
"""In place of a digest in `found_for`: the plan holds whatever that part is."""

_REWRITE_KEYS = {
    "spelled_layernorms": "spell_layernorm",
    "unrolled": "unroll_matmul",
    "barriers": "gridsample_barrier",
}
"""Version 1 had a key for each rewrite, which listed its sites or was `true` for all of them."""


def migrate(data: Any) -> Any:
    """Return the data in the current form. Whatever is malformed is passed on, for validation to report."""
    if not isinstance(data, dict) or not isinstance(data.get("entries"), list):
        return data
    if data.get("version") == LOCK_VERSION:
        return data
    return data | {"entries": [_migrate_entry(entry) for entry in data["entries"]]}


def _migrate_entry(old: Any) -> Any:
    if not isinstance(old, dict):
        return old
    entry = dict(old)

    rewrites = {}
    for key, name in _REWRITE_KEYS.items():
        if sites := entry.pop(key, None):
            rewrites[name] = {"sites": ["*"] if sites is True else sites}
    if rewrites:
        entry.setdefault("rewrites", rewrites)

    # A search that did not try the corners of the profiles left no digest of the shapes.
    if isinstance(entry.get("found_for"), dict):
        entry["found_for"] = entry["found_for"] | {SHAPES: entry["found_for"].get(SHAPES, ANY)}

    # Up to version 4, an embedding table that the plan did not name took the type of its readers. Only the model says
    # which tables those are, so `search/migrated_tables.py` names them when the plan is unpacked.
    entry["tables_follow_readers"] = True
    entry.setdefault("quantisation", {"placement": "fusing"})  # The only placement of Q/DQ pairs up to version 4.
    return entry
