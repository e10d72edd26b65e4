"""The `trt-recipe` command, and the one place where errors become messages and exit codes."""

import io
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from orchestrator.core.errors import TrtRecipeError
from orchestrator.core.version import __version__

_COMMANDS = {
    "run": "run:run",
    "build": "run:build",
    "validate": "run:validate",
    "report": "run:report",
    "diagnose": "run:diagnose",
    "tune": "run:tune",
    "check": "look:check",
    "plan": "look:plan",
    "init": "init:init",
    "export": "export:export",
    "verify": "verify:verify",
    "reduce": "reduce:reduce",
    "doctor": "doctor:doctor",
    "import": "importer:import_command",
    "diff": "diff:diff",
    "schema": "schema:schema",
    "cache": "cache:app",
}
"""Each as `module:name` within this package."""


def _root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Turn ONNX models into proven TensorRT engines, from a recipe in git."""
    if version:
        typer.echo(f"trt-recipe {__version__}")
        raise typer.Exit


def make_app(wanted: str | None = None) -> typer.Typer:
    """With only the `wanted` command, if there is one of that name: setting up the others would slow a cached run."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(invoke_without_command=True)(_root)
    for name in [wanted] if wanted in _COMMANDS else _COMMANDS:
        module, _, attribute = _COMMANDS[name].partition(":")
        command = getattr(import_module(f"orchestrator.cli.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def dispatch(app: typer.Typer) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="trt-recipe")
    except TrtRecipeError as error:
        from orchestrator.report.wording import printable_lines

        typer.echo("\n".join(printable_lines(f"error: {error}")), err=True)
        sys.exit(error.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
