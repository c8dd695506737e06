"""`trainer.compile`: the step's forward pass through `torch.compile`."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

from mnist_torch.errors import UserError, get_first_line
from mnist_torch.utils.memory import is_oom_error


def compile_function(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """Compile `function` as one graph with static shapes. The result raises `UserError` if compilation fails."""
    # torch counts recompilations for each code object and stops at 8. A copy gives each job of a sweep its own count.
    function_copy = FunctionType(function.__code__.replace(), function.__globals__)
    # Without `deterministic`, Inductor selects CUDA kernels by timing them.
    options: dict[str, Any] = {"cpp_wrapper": True} if device.type == "cpu" else {"deterministic": True}
    compiled = torch.compile(function_copy, fullgraph=True, dynamic=False, options=options)

    def call_compiled(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except Exception as error:
            if is_oom_error(error):
                raise
            raise UserError(f"trainer.compile=true failed: {get_first_line(error)}") from error

    return call_compiled
