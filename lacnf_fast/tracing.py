"""Names for native calls under `torch.profiler`, which cannot see into them."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any


def trace_methods(cls: type, *names: str) -> None:
    """Makes those of the methods that `cls` itself defines show up as lacnf::Class.method."""
    for name in names:
        if name in vars(cls):
            setattr(cls, name, _traced(vars(cls)[name]))


def _traced(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def traced(self: Any, *args: Any, **kwargs: Any) -> Any:
        # An idle record_function costs as much as a small draw, and the classical chains run without PyTorch.
        profiler: Any = sys.modules.get("torch.autograd.profiler")
        if not getattr(profiler, "_is_profiler_enabled", False):
            return method(self, *args, **kwargs)
        with profiler.record_function(f"lacnf::{type(self).__name__}.{method.__name__}"):
            return method(self, *args, **kwargs)

    return traced
