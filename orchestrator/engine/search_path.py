"""Where the child process imports from."""

import os
import sys
from pathlib import Path


def search_path() -> list[str]:
    """This process's own path, less the current folder, where a user's `tensorrt.py` or `cuda/` may lie."""
    package_root = str(Path(__file__).parents[2])
    # Relative entries were resolved into `sys.path` at start, and would mean another folder after a `chdir`.
    asked = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if Path(entry).is_absolute()]
    here = {"", ".", str(Path.cwd())} - {package_root}
    return list(dict.fromkeys([*asked, *(entry for entry in sys.path if entry not in here), package_root]))
