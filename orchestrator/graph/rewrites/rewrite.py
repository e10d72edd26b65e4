"""What every rewrite offers, and the means to write one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from orchestrator.graph.shapes import Shapes
from orchestrator.graph.tidy import remove_unused
from orchestrator.graph.values import ORIGIN, Editor, inputs_of, name_of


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

    @abstractmethod
    def sites(self, model: ir.Model) -> list[ir.Node]:
        """Where it is right for every shape that the model can take."""

    @abstractmethod
    def apply(self, model: ir.Model, sites: Sequence[ir.Node]) -> None: ...

    def promising(self, site: ir.Node, shapes: Shapes) -> bool:
        """Whether it may pay at the usual shapes. Only an engine can tell whether it does."""
        return True

    def covers(self, site: ir.Node) -> list[ir.Node]:
        """The nodes that it replaces."""
        return [site]


class NodeRewrite(Rewrite):
    """One that handles each site by itself."""

    @abstractmethod
    def accepts(self, node: ir.Node) -> bool: ...

    @abstractmethod
    def write(self, new: "Replacement", node: ir.Node) -> ir.Value:
        """Add the nodes that compute the site's result, and return that."""

    def sites(self, model: ir.Model) -> list[ir.Node]:
        return [node for node in model.graph if self.accepts(node)]

    def apply(self, model: ir.Model, sites: Sequence[ir.Node]) -> None:
        editor = Editor(model)
        for node in sites:
            new = Replacement(editor, node)
            new.finish(self.write(new, node))
        remove_unused(model)


class Replacement:
    """The nodes that take one node's place. They inherit its overrides, and the main one its name."""

    def __init__(self, editor: Editor, node: ir.Node) -> None:
        self._editor, self._node, self._name = editor, node, name_of(node)
        self._main: ir.Node | None = None

    def op(self, op: str, *inputs: ir.Value, dtype: ir.DataType | None = None, **attributes: Any) -> ir.Value:
        """The result has the first input's type, unless `dtype` says otherwise."""
        node = self._editor.node(op, list(inputs), f"{self._name}/part", dtype or inputs[0].dtype, **attributes)
        node.metadata_props.update(self._node.metadata_props)
        node.metadata_props.setdefault(ORIGIN, self._name)
        self._editor.graph.insert_before(self._node, node)
        return node.outputs[0]

    def main(self, op: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        result = self.op(op, *inputs, **attributes)
        self._main = result.producer()
        return result

    def ints(self, *numbers: int) -> ir.Value:
        return self._editor.constant(f"{self._name}/ints", np.array(numbers, np.int64))

    def floats(self, array: NDArray[Any] | float) -> ir.Value:
        """A constant in the site's own type."""
        dtype = self._node.outputs[0].dtype or inputs_of(self._node)[0].dtype
        assert dtype is not None
        contents = np.array(array, dtype.numpy(), order="C")
        return self._editor.constant(f"{self._name}/weights", ir.Tensor(contents, dtype))

    def finish(self, result: ir.Value) -> None:
        old, main = self._node.outputs[0], self._main or result.producer()
        assert main is not None
        old.replace_all_uses_with(result, replace_graph_outputs=True)
        self._editor.graph.remove(self._node, safe=True)
        result.name, result.shape, main.name = old.name, old.shape, self._name
