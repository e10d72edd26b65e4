"""Turn ONNX models into proven TensorRT engines.

```python
import orchestrator

(report,) = orchestrator.run("recipes/unimatch.yaml")
print(report.verdict, report.artifacts.engine)
```
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.api import LoadedRecipe, Options, Report, TrtRecipeError, load, run
    from orchestrator.serving.engine import Engine

__all__ = ["Engine", "LoadedRecipe", "Options", "Report", "TrtRecipeError", "load", "run"]


def __getattr__(name: str) -> Any:
    """Every child process imports this package, and needs none of the API."""
    if name in __all__:
        return getattr(import_module("orchestrator.serving.engine" if name == "Engine" else "orchestrator.api"), name)
    raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")
