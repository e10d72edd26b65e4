"""What a plan may decide besides types and rewrites. A candidate, a lock file and a report all hold these."""

from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from orchestrator.core.record import Record

TacticSource = Literal["cublas", "cublas-lt", "cudnn", "edge-mask-convolutions", "jit-convolutions"]
_TacticSources = Annotated[tuple[TacticSource, ...], AfterValidator(lambda sources: tuple(sorted(set(sources))))]
"""Sorted, so that equal sets compare equal."""
OptimizationLevel = Annotated[int, Field(ge=0, le=5)]
AuxStreams = Annotated[int, Field(ge=0, lt=2**31)]


class BuildChoices(Record):
    """Settings of TensorRT's builder, named as under a recipe's `builder`. None leaves one at TensorRT's default."""

    model_config = ConfigDict(extra="forbid")

    optimization_level: OptimizationLevel | None = None
    workspace: Annotated[int, Field(gt=0, lt=2**63)] | None = None
    """In bytes."""
    aux_streams: AuxStreams | None = None
    tactic_sources: _TacticSources | None = None


class Quantisation(Record):
    """How the plan's INT8 and FP8 nodes are made known to TensorRT."""

    model_config = ConfigDict(extra="forbid")

    mode: Literal["explicit", "implicit", "none"] = "explicit"
    """`explicit` writes Q/DQ pairs. `implicit` hands over the scales, and TensorRT chooses which layers run in INT8.
    `none` quantises only what an override names, since the engine is faster so."""
    placement: Literal["fusing", "operands", "throughout"] = "throughout"
    """Where the pairs go. `operands` has them only before quantised nodes. `fusing` also has them before residual
    additions, pooling and concatenation, so that tensors can stay 8-bit between kernels. `throughout` keeps them in
    INT8 through splits, resizing, other additions and gates too, under shared scales. It adds nothing for FP8."""
    smooth: bool = False
    """Whether the outliers of linear layers' INT8 inputs are moved into their weights."""
