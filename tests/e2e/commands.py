"""Runs a command in this process, which is quicker than starting one."""

import os
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from orchestrator.cli.main import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """The real entry point, in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("TRT_RECIPE_")]:
        monkeypatch.delenv(name)

    def call(*words):
        capfd.readouterr()
        with _arguments(words), pytest.raises(SystemExit) as ended:
            main()
        out, err = capfd.readouterr()
        return SimpleNamespace(code=ended.value.code, out=out, err=err)

    return call


@contextmanager
def _arguments(words):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["trt-recipe", *map(str, words)])
        yield
