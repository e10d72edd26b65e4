"""Plugin libraries in an export."""

import mmap
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from orchestrator.interop.releases import Release


def copy_plugins(plugins: Sequence[Path], folder: Path) -> dict[str, Path]:
    """Returns each copy by its path within the folder."""
    copies = {f"plugins/{number}/{path.name}": path for number, path in enumerate(plugins)}
    for name, path in copies.items():
        (folder / name).parent.mkdir(parents=True)
        shutil.copyfile(path, folder / name)
    return copies


def waits_to_be_asked(library: Path, release: Release) -> bool:
    """Whether it offers its plugins through an entry point that this release calls. Opening it then registers none."""
    if release < (8, 6) or not library.stat().st_size:
        return False
    names = rb"getPluginCreators" if release < (10, 0) else rb"get(?:Plugin)?Creators"
    # The library is for the device, so it cannot be loaded here. A C++ name of the same words is mangled.
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        starts = [match.start() for match in re.finditer(names + rb"(?!\w)", view)]
        return any(not re.match(rb"\w", view[max(start - 1, 0) : start]) for start in starts)
