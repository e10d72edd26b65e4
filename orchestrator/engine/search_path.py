"""Where the child process imports from."""

import os
import sys
from pathlib import Path


def search_path() -> list[str]:
    """This process's own path, less the current folder, where a user's `tensorrt.py` or `cuda/` may lie."""
    package_root = str(Path(__file__).parents[2])
    asked = [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    here = {"", ".", str(Path.cwd())} - {package_root}
    return list(dict.fromkeys([*asked, *(entry for entry in sys.path if entry not in here), package_root]))
