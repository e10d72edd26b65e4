"""The entry point. Most of a cached run is imports, which make no garbage, so the collector rests during them."""

import gc
import os
import sys


def main() -> None:
    _leave_ascii()
    gc.disable()
    from orchestrator.cli.app import dispatch, make_app
    from orchestrator.cli.streams import fill_closed_descriptors

    fill_closed_descriptors()
    app = make_app(next(iter(sys.argv[1:]), None))
    gc.freeze()
    gc.enable()
    dispatch(app)


def _leave_ascii() -> None:
    """Under an ASCII locale Python cannot spell other file names. Only a new start, in UTF-8 mode, changes that."""
    if sys.getfilesystemencoding() != "ascii" or os.environ.get("PYTHONUTF8") == "1":
        return
    arguments = sys.argv[1:]
    if arguments and sys.orig_argv[-len(arguments) :] == arguments:  # Otherwise another program has called `main`.
        os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
