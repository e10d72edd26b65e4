"""What a report says of the target, and of the machine that measured the engine."""

from orchestrator.core.report import Toolchain
from orchestrator.core.version import __version__
from orchestrator.execution.libraries import libraries
from orchestrator.pipeline.scope import Scope
from orchestrator.pipeline.validate.evidence import Measured


def intended_toolchain(scope: Scope) -> Toolchain:
    setup, builder = scope.setup, scope.recipe.builder
    return Toolchain(
        target_gpu=setup.gpu.name if setup.gpu else None,
        target_capability=setup.gpu.capability if setup.gpu else None,
        runtime=setup.kind,
        runtime_version=setup.version,
        platform=setup.host.platform,
        tf32=builder.tf32,
        hardware_compatibility=builder.hardware_compatibility,
        version_compatible=builder.version_compatible,
        switches=setup.host.switches,
        borrowed=setup.traits.borrowed(setup.kind, setup.version, setup.gpu),
        libraries={"trt-recipe": __version__, **libraries("onnx", "onnx_ir", "onnxruntime", "numpy")},
    )


def as_measured(toolchain: Toolchain, scope: Scope, measured: Measured) -> Toolchain:
    """With the GPU that ran the engine. A bundle's proof names its TensorRT too."""
    if measured.ran is None:
        return toolchain
    if measured.proof:
        return toolchain.model_copy(update={"switches": {}, **measured.proof.toolchain})
    if device := scope.setup.host.device:
        used = {"gpu": device.name, "gpu_capability": device.capability, "driver": device.driver}
        return toolchain.model_copy(update=used)
    return toolchain
