"""A stopwatch, and the machine's measured peak."""

from collections.abc import Callable
from time import perf_counter

import torch

from lacnf_fast import _slice, native

SPIN_ROUNDS = 15_000_000  # about 40 ms, which is long beside the time that a thread takes to start


def fastest(work: Callable[[], object], seconds: float) -> float:
    """The shortest time that `work` takes, over calls that last about `seconds` in all."""
    end, best = perf_counter() + seconds, float("inf")
    while True:
        began = perf_counter()
        work()
        best = min(best, (now := perf_counter()) - began)
        if now >= end:
            return best


def cpu_peak(precision: str, threads: int, seconds: float = 0.2) -> float:
    """FLOP/s of multiply-adds that never leave the registers, on the instruction set in use."""
    isa, bf16 = native.instruction_set(), precision == "bf16"
    flops = 2 * _slice.spin(isa, bf16, threads, SPIN_ROUNDS)
    return flops / fastest(lambda: _slice.spin(isa, bf16, threads, SPIN_ROUNDS), seconds)


def matmul_peak(precision: str, device: torch.device, size: int = 4096, seconds: float = 0.2) -> float:
    """FLOP/s of PyTorch's product of two large matrices, which stands for a GPU's peak."""
    matrix = torch.full(
        (size, size), 0.1, dtype=torch.bfloat16 if precision == "bf16" else torch.float32, device=device
    )

    def multiply() -> float:
        return (matrix @ matrix)[0, 0].item()  # reading a value waits for the device

    multiply()
    return 2 * size**3 / fastest(multiply, seconds)
