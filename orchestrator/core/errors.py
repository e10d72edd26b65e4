"""Failures that the user can act on. Any other exception is a bug in this tool."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.core.findings import Finding


class TrtRecipeError(Exception):
    """`message` names the file and the cause, `fix` what to do, and `code` the finding that it becomes."""

    exit_code = 2
    default_code = "error"

    def __init__(
        self, message: str, fix: str | None = None, *, code: str | None = None, nodes: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.code = code or self.default_code
        self.nodes = list(nodes)

    def __str__(self) -> str:
        return f"{self.message}\n{self.fix}" if self.fix else self.message

    def finding(self) -> Finding:
        from orchestrator.core.findings import Finding  # A device has no pydantic.

        return Finding(code=self.code, severity="error", message=self.message, fix=self.fix, nodes=self.nodes)


class InputError(TrtRecipeError):
    """A bad recipe, model, sample or command line."""

    default_code = "bad-input"


class EngineError(TrtRecipeError):
    """TensorRT failed to build or to run an engine."""

    exit_code = 3
    default_code = "build-failed"
    log: str = ""
    """What the child process wrote, kept here because a failed stage's folder is discarded."""
    stage: str = ""
