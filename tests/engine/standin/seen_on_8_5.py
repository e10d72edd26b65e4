"""What TensorRT 8.5.2.2 was seen to do on an H100, for the stand-in of that version.

With STANDIN_REGION the whole network is one fused region. Its FP16 version converts around pinned layers (`converts`),
which is what was seen, or ignores pins (`loses`). A pinned constant leaves only the FP32 version. The kernels' types
change with that, and never the results. They do not say which conversions they hold, so those take a witness.
"""

import os

from standin_surface import VERSION

_NEEDS_PROFILE = (
    "4: [memoryComputation.cpp::computeEngineAuxMemorySizes::203] Error Code 4: Internal Error "
    "(Profile kOPT values are not self-consistent. Assertion profile != nullptr failed. need profile)"
)
_NO_INT8_FORMAT = (
    "2: [optimizer.cpp::filterQDQFormats::4422] Error Code 2: Internal Error (Assertion "
    "!n->candidateRequirements.empty() failed. All of the candidates were removed, which points to the node being "
    "incorrectly marked as an int8 node.)"
)
_SKIPPED = (
    "Skipping tactic 0x0000000000000000 due to exception [verify_output_type] "
    "Mismatched type for tensor {}_output', f32 vs. expected type:f16."
)


def as_understood(model):
    """Except for ReduceSum, only the attribute gives a reduction its axes. Without it, all are reduced."""
    for node in model.graph.node:
        if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum" and len(node.input) > 1:
            if stated := [attribute for attribute in node.attribute if attribute.name == "axes"]:
                node.attribute.remove(stated[0])
            elif VERSION == "8.5":
                del node.input[1]
    return model


def refusal(network, config):
    if VERSION != "8.5":
        return None
    if {"FP16", "OBEY_PRECISION_CONSTRAINTS"} <= config._flags and _convolves_stored_int8(network._model.graph):
        return _NO_INT8_FORMAT
    return _finds_sizes(network) and not config._profiles and _NEEDS_PROFILE


def compiled(network, inspected):
    """The inspector's layers, the region's program, and a warning."""
    if VERSION != "8.5":
        return inspected, b"", None
    if not (behaviour := os.environ.get("STANDIN_REGION")) or not inspected:
        return inspected, b"", None
    helpers = [layer for layer in network._layers if layer.name.startswith("(Unnamed Layer")]
    helpers += [layer for layer in network._layers if layer.type.name == "CONSTANT"]
    culprit = next((layer.name for layer in helpers if layer._precision == "FLOAT"), None)
    nodes = [layer for layer in network._layers if layer._node]
    in_fp32 = culprit or all(layer._precision == "FLOAT" for layer in nodes)
    kind = "float" if in_fp32 else "half"
    tensors = "".join(f'  tensor={{ name="t{n}" offset=0 type={kind} }}\n' for n in range(len(nodes) + 1))
    steps = ""
    for n, layer in enumerate(nodes):
        casts = "Cas" * (not in_fp32 and layer._precision == "FLOAT" and behaviour != "loses")
        steps += f'  function={{ name=__myl_bb0_{n}_{casts}Mul{casts} input_args={{ "t{n}" }} '
        steps += f'output_args={{ "t{n + 1}" }} layers="{layer.name}" }}\n'
    program = f"header {{\n}}\ndescriptors {{\n{tensors}}}\nmain {{\n{steps}}}\n"
    edge = [{"Format/Datatype": "Row major linear " + ("FP32" if in_fp32 else "FP16 format")}]
    name = f"{{ForeignNode[{nodes[0].name}...{nodes[-1].name}]}}"
    region = {"Name": name, "LayerType": "Myelin", "Inputs": edge, "Outputs": edge}
    return [region], b"NLYM" + bytes(12) + program.encode(), culprit and _SKIPPED.format(culprit)


def _finds_sizes(network):
    return any(layer.type.name in ("NON_ZERO", "NMS") for layer in network._layers)


def _convolves_stored_int8(graph):
    """It marks the network that was seen to be refused. What the real cause is, is not known."""
    stored = {tensor.name for tensor in graph.initializer}
    weights = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear" and node.input[0] in stored}
    return any(node.op_type == "Conv" and node.input[1] in weights for node in graph.node)
