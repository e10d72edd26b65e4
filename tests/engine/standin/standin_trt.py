"""A stand-in for TensorRT's building half. It shows which calls are made, and nothing of what TensorRT does."""

import json
import sys
import types

import seen_on_8_5
from standin_surface import RTX, SURFACE, VERSION, Real, fault, real_enum, record

ENUMS = types.SimpleNamespace(
    **{owner: real_enum(owner) for owner in SURFACE if "value" in SURFACE[owner] and "." not in owner}
)
SEVERITY = real_enum("ILogger.Severity")
HEADER = (b"vtrt" if RTX else b"ftrt") + bytes(20) + bytes([*map(int, VERSION.removeprefix("rtx-").split(".")), 0, 0])
_LAYER_TYPES = {
    "QuantizeLinear": "QUANTIZE",
    "DequantizeLinear": "DEQUANTIZE",
    "Softmax": "SOFTMAX",
    "Shape": "SHAPE",
    "Cast": "CAST",
    "TopK": "TOPK",
    "MatMul": "MATRIX_MULTIPLY",
}
_LAYER_TYPES |= {"NonZero": "NON_ZERO", "NonMaxSuppression": "NMS"}
_DTYPES = {1: "FLOAT", 2: "UINT8", 3: "INT8", 6: "INT32", 7: "INT64", 9: "BOOL", 10: "HALF", 16: "BF16", 17: "FP8"}


def data_type(onnx_type):
    return getattr(ENUMS.DataType, _DTYPES[onnx_type], ENUMS.DataType.INT32)  # 8.6 narrows INT64.


class Callbacks:
    def __init__(self):
        self._initialised = True

    def _call(self, name, *arguments):
        assert self._initialised
        assert any(name in SURFACE.get(base.__name__, ()) for base in type(self).__mro__)
        return getattr(self, name)(*arguments)


class ILogger(Callbacks):
    Severity = SEVERITY


class IProgressMonitor(Callbacks): ...


class IOutputAllocator(Callbacks): ...


class IInt8EntropyCalibrator2(Callbacks): ...


class IProfiler(Callbacks): ...


class IHostMemory(bytes):
    nbytes = property(len)


class ITensor(Real): ...


class ILayer(Real):
    def __init__(self, name, kind, inputs, outputs, node=None):
        metadata = f"[ONNX Layer: {node}]" if node else ""
        kind = getattr(ENUMS.LayerType, kind, ENUMS.LayerType.IDENTITY)  # 8.5 casts with an identity layer.
        super().__init__(name=name, type=kind, metadata=metadata, _inputs=inputs, _outputs=outputs)
        self.__dict__.update(_node=node, _precision=None, num_inputs=len(inputs), num_outputs=len(outputs))

    def get_input(self, index):
        return self._inputs[index]

    def get_output(self, index):
        return self._outputs[index]

    def set_output_type(self, index, dtype):
        record("set_output_type", self.name, index, dtype)

    def _set_precision(self, dtype):
        record("layer.precision", self.name, dtype)
        self._precision = dtype.name

    precision = property(None, _set_precision)
    precision_is_set = property(lambda self: self._precision is not None)


class INetworkDefinition(Real):
    num_layers = property(lambda self: len(self._layers))
    num_inputs = property(lambda self: len(self._inputs))
    num_outputs = property(lambda self: len(self._outputs))

    def get_layer(self, index):
        return self._layers[index]

    def get_input(self, index):
        return self._inputs[index]

    def add_input(self, name, dtype, shape):
        return ITensor(name=name, dtype=dtype, shape=shape)

    def add_activation(self, tensor, kind):
        return ILayer("activation", "ACTIVATION", [tensor], [tensor])

    def mark_output(self, tensor):
        self._outputs.append(tensor)


class ParserError(Real): ...


class OnnxParser(Real):
    """Like the real one, it puts a helper layer without metadata after a Softmax."""

    def __init__(self, network, logger):
        super().__init__(_network=network, _logger=logger, _errors=[])

    num_errors = property(lambda self: len(self._errors))

    def get_error(self, index):
        return self._errors[index]

    def set_flag(self, flag):
        record("parser.set_flag", flag)

    def get_used_vc_plugin_libraries(self):
        return []

    def parse_from_file(self, path):
        import onnx

        network = self._network
        network._model = onnx.shape_inference.infer_shapes(seen_on_8_5.as_understood(onnx.load(path)))
        graph = network._model.graph
        tensors = self._tensors(graph)
        network._inputs, network._outputs = [tensors[value.name] for value in graph.input], list(graph.output)
        network._layers += [ILayer(w.name, "CONSTANT", [], [tensors[w.name]]) for w in graph.initializer]
        for index, node in enumerate(graph.node):
            self._logger._call("log", SEVERITY.VERBOSE, f"Parsing node: {node.name} [{node.op_type}]")
            if node.domain:
                answers = {"desc": "Plugin not found", "node": index, "node_name": node.name, "node_operator": "?"}
                self._errors.append(ParserError(**{key: lambda value=value: value for key, value in answers.items()}))
                return False
            inputs, outputs = ([tensors.get(name) for name in names] for names in (node.input, node.output))
            kind = _LAYER_TYPES.get(node.op_type, "ELEMENTWISE")
            if node.op_type in ("Add", "Sub", "Mul", "Div", "Pow", "MatMul") and VERSION == "8.5":
                inputs = self._broadcast(inputs)
            inner = [ITensor(name=f"{node.name}_output", dtype=outputs[0].dtype, is_shape_tensor=False)]
            network._layers.append(ILayer(node.name, kind, inputs, inner if kind == "SOFTMAX" else outputs, node.name))
            if kind == "SOFTMAX":
                network._layers.append(ILayer(f"ONNXTRT_ShapeShuffle_{index}", "SHUFFLE", inner, outputs))
        return True

    def _broadcast(self, inputs):
        """An operand of lower rank goes through a nameless Shuffle."""
        layers, rank = self._network._layers, max(len(tensor.shape) for tensor in inputs if tensor)
        for position, tensor in enumerate(inputs):
            if tensor and len(tensor.shape) < rank:
                name = f"(Unnamed Layer* {len(layers)}) [Shuffle]"
                inputs[position] = ITensor(name=f"{name}_output", dtype=tensor.dtype, is_shape_tensor=False)
                layers.append(ILayer(name, "SHUFFLE", [tensor], [inputs[position]]))
        return inputs

    def _tensors(self, graph):
        shapes = {node.input[1] for node in graph.node if node.op_type in ("Reshape", "Expand")}
        described = {w.name: (w.data_type, list(w.dims)) for w in graph.initializer}
        for value in (*graph.input, *graph.value_info, *graph.output):
            kind = value.type.tensor_type
            described[value.name] = kind.elem_type, [-1 if d.dim_param else d.dim_value for d in kind.shape.dim]
        return {
            name: ITensor(name=name, dtype=data_type(dtype), shape=shape, is_shape_tensor=name in shapes)
            for name, (dtype, shape) in described.items()
        }


class IOptimizationProfile(Real):
    def set_shape(self, name, *span):
        self._ranges["shapes"][name] = span

    def set_shape_input(self, name, *span):
        self._ranges["values"][name] = span


class ITimingCache(Real):
    def combine(self, other, ignore_mismatch):
        self._entries |= other._entries

    def serialize(self):
        return IHostMemory(b"timings " + b" ".join(sorted(self._entries)))


class IBuilderConfig(Real):
    builder_optimization_level = 3
    max_aux_streams = -1
    _flags = frozenset()

    def set_tactic_sources(self, mask):
        record("set_tactic_sources", *(source for source in ENUMS.TacticSource if mask & 1 << source))
        return True

    def set_flag(self, flag):
        record("set_flag", flag)
        self._flags |= {flag.name}

    def clear_flag(self, flag):
        record("clear_flag", flag)
        self._flags -= {flag.name}

    def set_memory_pool_limit(self, pool, size):
        record("set_memory_pool_limit", pool, size)

    def set_compute_capability(self, target, index):
        assert index < self.num_compute_capabilities
        self._target = target.name
        record("set_compute_capability", target)

    def add_optimization_profile(self, profile):
        self._profiles.append(profile._ranges)
        return len(self._profiles) - 1

    def create_timing_cache(self, data):
        return ITimingCache(_entries=set(data.split()[1:])) if data[:7] in (b"", b"timings") else None

    def set_timing_cache(self, cache, ignore_mismatch):
        """An entry `another-card` stands for the header, which names the card that wrote the cache."""
        if b"another-card" in cache._entries and not ignore_mismatch:
            return False
        self._cache = cache
        return True

    def get_tactic_sources(self):
        return sum(1 << source for source in ENUMS.TacticSource)


class Builder(Real):
    num_DLA_cores = 0 if RTX else 2

    def __init__(self, logger):
        super().__init__(_logger=logger)

    def create_network(self, flags):
        record("create_network", *(flag for flag in ENUMS.NetworkDefinitionCreationFlag if flags & 1 << flag))
        return INetworkDefinition(_layers=[], _inputs=[], _outputs=[], _model=None)

    def create_builder_config(self):
        return IBuilderConfig(_profiles=[], _cache=None, _target=None, progress_monitor=None)

    def create_optimization_profile(self):
        return IOptimizationProfile(_ranges={"shapes": {}, "values": {}})

    def build_serialized_network(self, network, config):
        if monitor := getattr(config, "progress_monitor", None):
            monitor._call("phase_start", "Timing tactics", "Building engine", 1)
            assert monitor._call("step_complete", "Timing tactics", 0)
            monitor._call("phase_finish", "Timing tactics")
        for layer in network._layers:
            self._logger._call("log", SEVERITY.VERBOSE, f"--------------- Timing Runner: {layer.name} (Cask[0x8])")
        if config._cache:
            config._cache._entries |= {layer.name.encode() for layer in network._layers}
        if network._model and (message := fault("build") or seen_on_8_5.refusal(network, config)):
            return self._logger._call("log", SEVERITY.ERROR, message)
        if calibrator := config.__dict__.get("int8_calibrator"):
            cache, names = calibrator._call("read_calibration_cache"), [tensor.name for tensor in network._inputs]
            batches = list(iter(lambda: calibrator._call("get_batch", names), None))
            assert bool(batches) != bool(cache) and all(len(batch) == len(names) for batch in batches)
            record("calibration", cache.decode() if cache else len(batches))
        about = {
            "target": config._target,
            "profiles": config._profiles,
            "inputs": {tensor.name: [tensor.shape, tensor.is_shape_tensor] for tensor in network._inputs},
            "layers": [_inspected(layer, config) for layer in network._layers if layer._node],
        }
        about["layers"], program, warning = seen_on_8_5.compiled(network, about["layers"])
        if warning:
            self._logger._call("log", SEVERITY.WARNING, warning)
        model = network._model.SerializeToString() if network._model else b""
        about["program_bytes"] = len(program)
        return IHostMemory(HEADER + json.dumps(about).encode() + b"\n" + program + model)


def _inspected(layer, config):
    key = "Datatype" if VERSION in ("11.4", "rtx-1.7") else "Format/Datatype"
    ends = {"Inputs": layer._inputs, "Outputs": layer._outputs}
    described = {end: [{key: tensor.dtype.name} for tensor in tensors if tensor] for end, tensors in ends.items()}
    described |= {"LayerType": "DLA"} if "DLA_core" in config.__dict__ else {}
    return {"Name": layer.name, **({} if VERSION == "8.5" else {"Metadata": layer.metadata}), **described}


class IPluginRegistry(Real):
    def load_library(self, path):
        record("load_library", path)


def install(name):
    """Become the module `name`, with only the top-level names that this version has."""
    from standin_runtime import Runtime

    if (name == "tensorrt_rtx") != RTX:
        raise ModuleNotFoundError(name=name)
    offered = {
        **globals(),
        **vars(ENUMS),
        "Runtime": Runtime,
        "ActivationType": types.SimpleNamespace(RELU=0),
        "init_libnvinfer_plugins": lambda logger, namespace: True,
        "get_plugin_registry": IPluginRegistry,
    }
    vars(sys.modules[name]).update({key: offered[key] for key in SURFACE["<module>"] & set(offered)})
    sys.modules[name].__version__ = VERSION.removeprefix("rtx-") + ".0"
