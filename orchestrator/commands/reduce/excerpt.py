"""Cuts some nodes out of a prepared model, with the values that the whole model gives them."""

from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import onnx_ir as ir

from orchestrator.graph.dataflow import static_nodes
from orchestrator.graph.emulation.session import CannotRunError, open_session
from orchestrator.graph.files import load_model
from orchestrator.graph.values import inputs_of, name_of, subgraphs
from orchestrator.samples.store import Array, Tensors

_KEPT_BYTES = 1 << 30


class Excerpts:
    """Nodes are positions in the main graph. One with a body goes or stays whole."""

    def __init__(self, prepared: Path, sample: Tensors) -> None:
        self._prepared, self._sample = prepared, sample
        self._graph = load_model(prepared).graph
        self._nodes = list(self._graph)
        self._reads = {node: _reads(node) for node in self._nodes}
        self._static = static_nodes(self._nodes)
        self._captured: Tensors = {}
        self.names = [name_of(node) for node in self._nodes]

    def ancestors(self, tensors: Collection[str]) -> tuple[int, ...]:
        """The nodes that these tensors are computed by."""
        wanted, found = set(tensors), []
        for index in reversed(range(len(self._nodes))):
            if any(value.name in wanted for value in self._nodes[index].outputs):
                wanted.update(map(name_of, self._reads[self._nodes[index]]))
                found.append(index)
        return tuple(reversed(found))

    def cut(self, part: Iterable[int], *, fixed: bool) -> tuple[ir.Model, Tensors]:
        """A model of these nodes, and its sample. `fixed` gives every input the sample's shape."""
        kept = {index: self._nodes[index] for index in part}
        inside = set(kept.values())
        made = [value for node in kept.values() for value in node.outputs if value.name]
        read = {value: None for node in kept.values() for value in self._reads[node]}
        entering = [value for value in read if value.producer() not in inside and not value.is_initializer()]
        needed = {value for node in self._nodes if node not in inside for value in self._reads[node]}
        leaving = [value for value in made if value in needed or value.is_graph_output()]
        arrays = self._values(entering)
        # TensorRT folds what comes from constants and shapes, and would treat an input in its place otherwise.
        constants = {name_of(value): arrays.pop(name_of(value)) for value in entering if self._is_static(value)}
        model = self._model(kept, list(map(name_of, leaving)), list(arrays), constants)
        for value in model.graph.inputs:
            if fixed or value.shape is None:
                value.shape = ir.Shape(arrays[name_of(value)].shape)
        return model, arrays

    def _is_static(self, value: ir.Value) -> bool:
        return value.producer() in self._static

    def _values(self, values: list[ir.Value]) -> Tensors:
        if sum(array.nbytes for array in self._captured.values()) > _KEPT_BYTES:
            self._captured.clear()
        if missing := [value for value in values if value.name not in self._sample | self._captured]:
            names = list(map(name_of, missing))
            model = self._model(self.ancestors(names), names, list(self._sample), {})
            try:
                with open_session(model, "the model") as session:
                    self._captured |= session.run(self._sample)
            except CannotRunError:
                self._captured |= {name_of(value): _stand_in(value) for value in missing}
        known = self._sample | self._captured
        return {name_of(value): known[name_of(value)] for value in values}

    def _model(self, part: Collection[int], outputs: list[str], inputs: list[str], constants: Tensors) -> ir.Model:
        model = load_model(self._prepared)
        graph, positions = model.graph, set(part)
        values = {value.name: value for value in (*graph.inputs, *(v for node in graph for v in node.outputs))}
        dropped = [node for index, node in enumerate(graph) if index not in positions]
        graph.outputs.clear()
        graph.inputs.clear()
        for name in (*inputs, *constants):
            old = values[name]
            new = ir.Value(name=name, type=old.type, shape=old.shape if old.producer() is None else _unnamed(old.shape))
            old.replace_all_uses_with(new)
            if name in constants:
                new.const_value = ir.Tensor(constants[name].astype(_numpy_type(old)), name=name)
                graph.register_initializer(new)
            else:
                graph.inputs.append(new)
        graph.remove(dropped)
        for name in outputs:
            values[name].shape = _unnamed(values[name].shape)
            graph.outputs.append(values[name])
        read = {value for node in graph for value in _reads(node)}
        for name in [name for name, value in graph.initializers.items() if value not in read]:
            del graph.initializers[name]
        return model


def _reads(node: ir.Node) -> list[ir.Value]:
    """With what its bodies take from the graph around it."""
    inner = [value for body in subgraphs(node) for each in body.all_nodes() for value in inputs_of(each)]
    return inputs_of(node) + [value for value in inner if value.graph is node.graph]


def _unnamed(shape: ir.Shape | None) -> ir.Shape | None:
    """The names that inference made up would tie sizes together."""
    return None if shape is None else ir.Shape([size if isinstance(size, int) else None for size in shape])


def _numpy_type(value: ir.Value) -> np.dtype[np.generic]:
    return (value.dtype or ir.DataType.FLOAT).numpy()


def _stand_in(value: ir.Value) -> Array:
    """For a tensor behind an operator that ONNX Runtime lacks. A build needs only its shape and type."""
    if value.shape is None:
        raise CannotRunError(f"ONNX Runtime cannot compute {value.name!r}, and its shape is unknown.")
    return np.ones([size if isinstance(size, int) else 1 for size in value.shape], _numpy_type(value))
