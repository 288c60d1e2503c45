"""A batch job runner for frames, on OpenCL. What this module exports is the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runner.api.pipeline import Pipeline
    from runner.api.run import run
    from runner.errors import JobError, RunnerError
    from runner.result import Result

__all__ = ["JobError", "Pipeline", "Result", "RunnerError", "run"]

# Imported on first use, so that the command line starts without NumPy.
_MODULES = {
    "JobError": "errors",
    "RunnerError": "errors",
    "Pipeline": "api.pipeline",
    "Result": "result",
    "run": "api.run",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'runner' has no attribute '{name}'")
    return getattr(import_module(f"runner.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
