"""Names that become folders of results, on any system."""

import os
import re

_MAX_BYTES = 100
# A leading dot also keeps names clear of `..` and of the artifacts folder's own entries, such as `.cache`.
_UNSAFE = re.compile(r'[/\\<>:"|?*\x00-\x1f\x7f-\x9f\ud800-\udfff]|^[.~\s]|[.\s]\Z')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def safe_name(text: str) -> str:
    """The nearest name that is allowed."""
    short = text.encode(errors="replace")[:_MAX_BYTES].decode(errors="ignore")
    name = _UNSAFE.sub("_", short) or "recipe"
    return "_" + name[: _MAX_BYTES // 4] if _DEVICE.fullmatch(name) else name


def check_name(text: str) -> str:
    if safe_name(text) != text:
        raise ValueError(
            f"{text[:_MAX_BYTES]!r} cannot name a folder of results. Use at most {_MAX_BYTES} letters, digits, "
            "spaces, - and _, with dots only inside"
        )
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        raise ValueError(f"{text!r} cannot name a folder in this locale. Set PYTHONUTF8=1, or use ASCII") from None
    return text
