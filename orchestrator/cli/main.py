"""The entry point. Most of a cached run is imports, which make no garbage, so the collector rests during them."""

import gc
import os
import sys

_YOUNG_OBJECTS = 300_000
"""Before the first collection. A cached run makes fewer, nearly all of them validators that live to the end."""


def main() -> None:
    _leave_ascii()
    gc.disable()
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Looking for them reads every installed package's metadata.
    from orchestrator.cli.app import dispatch, make_app
    from orchestrator.cli.streams import fill_closed_descriptors

    fill_closed_descriptors()
    app = make_app(next(iter(sys.argv[1:]), None))
    gc.freeze()
    _collect_later()
    try:
        dispatch(app)
    finally:
        gc.freeze()  # Python would otherwise search all objects for garbage as it ends.


def _collect_later() -> None:
    """Real work is collected as often as ever, since a graph that is done with holds its weights in cycles."""
    usual = gc.get_threshold()
    gc.callbacks.append(lambda *_: gc.set_threshold(*usual))
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.enable()


def _leave_ascii() -> None:
    """Under an ASCII locale Python cannot spell other file names. Only a new start, in UTF-8 mode, changes that."""
    if sys.getfilesystemencoding() != "ascii" or os.environ.get("PYTHONUTF8") == "1":
        return
    arguments = sys.argv[1:]
    if arguments and sys.orig_argv[-len(arguments) :] == arguments:  # Otherwise another program has called `main`.
        os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
