"""One kernel with its arguments, and the three ways to run it: compiled on demand, interpreted, or as a cubin."""

from dataclasses import dataclass
from functools import cache
from threading import Lock
from typing import Any
from unittest.mock import patch

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel
from triton.runtime.interpreter import InterpretedFunction, InterpreterOptions, TensorHandle, interpreter_builder
from triton.runtime.jit import JITFunction, mangle_type

from lacnf_fast.kernels.tiling import Tiling

_interpreter = Lock()  # it patches triton.language for the whole process while it runs
_UNCHECKED = InterpreterOptions(sanitize_overflow=False)  # those checks are slow, and are never acted on


@dataclass(frozen=True)
class Launch:
    """Every kernel takes the time slice t first, then `arguments`, then its constants from the tiling."""

    kernel: Any
    tiling: Tiling
    programs: int
    arguments: tuple[Any, ...]

    @classmethod
    def bound(cls, kernel: Any, tiling: Tiling, programs: int, values: dict[str, Any]) -> "Launch":
        """Takes the arguments from `values`, by their names less any p_."""
        names = [name.removeprefix("p_") for name in kernel.arg_names[1:] if not name.isupper()]
        return cls(kernel, tiling, programs, tuple(values[name] for name in names))

    def run(self, t: int) -> None:
        """On the current CUDA stream."""
        constants = _constants(self.kernel, self.tiling)
        self.kernel[(self.programs,)](t, *self.arguments, **constants, **self.tiling.options)

    def interpret(self, t: int) -> None:
        """On the CPU. TRITON_INTERPRET would not do: it is read on import, and PyTorch may have imported Triton."""
        with (
            _interpreter,
            patch.object(JITFunction, "__call__", _call_interpreted),
            patch.multiple(interpreter_builder, options=_UNCHECKED, create_dot=_interpreted_dot),
            np.errstate(all="ignore"),
        ):
            run = InterpretedFunction(self.kernel.fn)[(self.programs,)]
            run(t, *self.arguments, **_constants(self.kernel, self.tiling))

    def compiled(self, capability: int) -> CompiledKernel:
        """For a compute capability such as 90. It needs no GPU, and serves all arguments of the same types."""
        return _compiled(self.kernel, self.tiling, tuple(map(mangle_type, (0, *self.arguments))), capability)


def _constants(kernel: Any, tiling: Tiling) -> dict[str, int]:
    return {name: getattr(tiling, name.lower()) for name in kernel.arg_names if name.isupper()}


def _call_interpreted(function: JITFunction, *args: Any, **kwargs: Any) -> Any:
    return InterpretedFunction(function.fn).rewrite()(*args, **kwargs)


def _interpreted_dot(a: TensorHandle, b: TensorHandle, c: TensorHandle, *_: Any) -> TensorHandle:
    """The interpreter's own calls BLAS, whose rounding depends on a row's place in the tile, and so on the batch."""
    return TensorHandle(np.einsum("ik,kj", a.data, b.data, dtype=c.data.dtype) + c.data, c.dtype.scalar)


@cache
def _compiled(kernel: JITFunction, tiling: Tiling, types: tuple[str, ...], capability: int) -> CompiledKernel:
    constants = _constants(kernel, tiling)
    signature = dict(zip(kernel.arg_names, (*types, *["constexpr"] * len(constants)), strict=True))
    # Every pointer is the start of an allocation of its own.
    aligned = [i for i, name in enumerate(types) if name.startswith("*")]
    source = ASTSource(kernel, signature, constants, {(i,): [["tt.divisibility", 16]] for i in aligned})
    return triton.compile(source, GPUTarget("cuda", capability, 32), tiling.options)
