"""The entry point. Most of a cached run is imports, which make no garbage, so the collector rests during them."""

import gc
import sys


def main() -> None:
    gc.disable()
    from orchestrator.cli.app import dispatch, make_app

    app = make_app(next(iter(sys.argv[1:]), None))
    gc.freeze()
    gc.enable()
    dispatch(app)
