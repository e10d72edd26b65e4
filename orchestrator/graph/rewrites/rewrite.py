"""What every rewrite offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

import onnx_ir as ir

from orchestrator.graph.least_sizes import LeastSizes
from orchestrator.graph.onnx_api import opset_of
from orchestrator.graph.rewrites.layers import Convolution
from orchestrator.graph.rewrites.parts import writer_for
from orchestrator.graph.shapes import Shapes
from orchestrator.graph.tidy import remove_unused
from orchestrator.graph.values import Editor
from orchestrator.graph.writer import Writer

LEAST_OPSET = 11
"""From which Pad, Slice and Clip take their numbers as inputs."""


class Rewrite(ABC):
    """Another way to write a part of a graph. A site is one place where it applies, named after a node there.

    The first line of a rewrite's docstring describes it in the manual.
    """

    name: ClassVar[str]
    """Its key in recipes, lock files and reports."""
    example: ClassVar[str]
    """A graph with a site, as ONNX text. Inputs whose names start with `w` stand for weights."""
    phase: ClassVar[Literal["prepared", "typed"]] = "prepared"
    """Before or after the plan's types are written. Only the first serves weak typing too."""
    approximates: ClassVar[bool] = False
    needs_fp32: ClassVar[bool] = False
    """Whether its sites are raised to FP32 with it."""
    needs_shapes: ClassVar[bool] = True
    """Whether it is shown the model after `sharpen_shapes`."""
    widens_ranges: ClassVar[bool] = False
    """Whether it stores values that would otherwise stay inside a kernel."""
    local: ClassVar[bool] = False
    """Whether a cut-out of a site and its neighbours shows what it does to the whole engine's time."""
    whole_graph: ClassVar[bool] = False
    """Whether it is applied at every site or at none. A lock file then does not list them."""
    removes_sites: ClassVar[bool] = False
    """Whether no node is left in a site's place, to which an override of the site could pass."""
    instead_of: ClassVar[str | None] = None
    """An earlier rewrite of the same sites. The search tries each in the other's place."""

    @abstractmethod
    def sites(self, model: ir.Model) -> list[ir.Node]:
        """Where it is right for every value, infinities and NaN included, and for every shape that `holds` allows."""

    def holds(self, site: ir.Node, least: LeastSizes) -> bool:
        """For one that needs a tensor to be large enough: whether it is, in all of the profiles."""
        return True

    @abstractmethod
    def apply(self, model: ir.Model, sites: Sequence[ir.Node]) -> None: ...

    def promising(self, site: ir.Node, shapes: Shapes) -> bool:
        """Whether it may pay at the usual shapes. Only an engine can tell whether it does."""
        return True

    def covers(self, site: ir.Node) -> list[ir.Node]:
        """The nodes that it replaces."""
        return [site]

    def renews(self, site: ir.Node) -> list[ir.Node]:
        """The nodes of which it writes a changed copy. That has no override, but another rewrite may still use it."""
        return []

    def worth_a_build(self, sites: Sequence[ir.Node]) -> bool:
        """For one whose gain no profile can foretell."""
        return True

    def enlarges(self, site: ir.Node) -> dict[str, float]:
        """The tensors that it stores in a larger form, each with the factor."""
        return {}


class NodeRewrite(Rewrite):
    """One that handles each site by itself."""

    @abstractmethod
    def accepts(self, node: ir.Node) -> bool: ...

    @abstractmethod
    def write(self, w: Writer, node: ir.Node) -> ir.Value:
        """Add the nodes that compute the site's result, and return that."""

    def result(self, site: ir.Node) -> ir.Value:
        """The tensor that `write` computes anew."""
        return site.outputs[0]

    def sites(self, model: ir.Model) -> list[ir.Node]:
        return [node for node in model.graph if self.accepts(node)] if opset_of(model) >= LEAST_OPSET else []

    def apply(self, model: ir.Model, sites: Sequence[ir.Node]) -> None:
        editor = Editor(model)
        for node in filter(self.accepts, sites):  # Rewriting one site can undo the next.
            w = writer_for(editor, node, self.result(node).producer())
            w.replace_with(self.write(w, node))
        remove_unused(model)


class ConvRewrite(NodeRewrite):
    """One whose sites are convolutions with constant, finite weights, which it may multiply by the zeros of padding."""

    op: ClassVar[str] = "Conv"
    local = True

    @abstractmethod
    def fits(self, conv: Convolution) -> bool: ...

    @abstractmethod
    def replace(self, w: Writer, conv: Convolution) -> ir.Value: ...

    def accepts(self, node: ir.Node) -> bool:
        return (conv := Convolution.of(node, self.op)) is not None and self.fits(conv) and conv.is_finite()

    def write(self, w: Writer, node: ir.Node) -> ir.Value:
        return self.replace(w, self.convolution(node))

    def convolution(self, site: ir.Node) -> Convolution:
        conv = Convolution.of(site, self.op)
        assert conv is not None
        return conv
