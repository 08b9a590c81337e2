"""The slice flow on the C++ engine of csrc/cpu/slice."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lacnf_fast import _slice, native
from lacnf_fast.backends.base import Backend, Draws
from lacnf_fast.backends.slice_pack import SlicePack, multiply_adds, pack
from lacnf_fast.errors import InputError
from lacnf_fast.flows.slice import SliceFlow
from lacnf_fast.lattice import Lattice

STAGES = ("noise", "features", "network", "transform", "measure")  # as `Stage` in csrc/cpu/slice/slice.h
WORK_PER_THREAD = 5_000_000  # multiply-adds, which take about as long as starting a thread


@dataclass(frozen=True)
class Packed:
    """What the engine's bindings read: `Model` of csrc/cpu/slice/slice.h, for one instruction set."""

    isa: str
    bf16: bool
    shape: tuple[int, ...]
    periodic: bool
    depth: int
    width: int
    tensors: dict[str, Tensor]  # PyTorch aligns them to cache lines, after pickling too


class CpuSliceBackend(Backend):
    """In bf16 only the draws are: `log_prob` stays the density of the fp32 model."""

    name = "cpu"
    multiply_adds: int

    def __init__(self, flow: SliceFlow, lattice: Lattice, precision: str = "fp32", threads: int = 1) -> None:
        isa = native.instruction_set()
        if precision == "bf16" and isa != "avx512bf16":
            raise InputError(f"bf16 needs a CPU with AVX-512 BF16, and the instruction set in use is {isa}; use fp32")
        self.lattice, self.threads = lattice, threads
        self.multiply_adds = multiply_adds(flow.depth, flow.width, lattice.shape)
        plain = pack(flow, lattice)

        def packed(bf16: bool) -> Packed:
            tensors = _arranged(plain, _slice.lanes(isa), bf16)
            return Packed(isa, bf16, lattice.shape, lattice.periodic, flow.depth, flow.width, tensors)

        self._for_density = packed(bf16=False)
        self._for_draws = packed(bf16=True) if precision == "bf16" else self._for_density

    def sample(self, key: int, first: int, n: int) -> tuple[Tensor, Tensor]:
        phi, log_q = np.empty((n, *self.lattice.shape), np.float32), np.empty(n)
        _slice.draw(self._for_draws, self._threads(n), key, first, log_q, phi, None, None, None)
        return torch.from_numpy(phi), torch.from_numpy(log_q)

    def draw(self, key: int, first: int, out: Draws) -> None:
        self._draw(key, first, out, None)

    def log_prob(self, phi: Tensor) -> Tensor:
        log_q = np.empty(len(phi))
        _slice.log_prob(self._for_density, self._threads(len(phi)), phi.detach().numpy(), log_q)
        return torch.from_numpy(log_q)

    def stage_seconds(self, key: int, n: int) -> dict[str, float]:
        seconds = np.zeros(len(STAGES))
        self._draw(key, 0, Draws.empty(self.lattice, n), seconds)
        return dict(zip(STAGES, seconds.tolist(), strict=True))

    def _draw(self, key: int, first: int, out: Draws, seconds: np.ndarray | None) -> None:
        threads = self._threads(len(out))
        _slice.draw(self._for_draws, threads, key, first, out.log_q, out.fields, out.sums, out.slices, seconds)

    def _threads(self, n: int) -> int:
        """Those that have enough work, given room for a field and seven layers of one slice each."""
        threads = min(self.threads, n, 1 + n * self.multiply_adds // WORK_PER_THREAD)
        each = 4 * (self.lattice.sites + 7 * self.lattice.shape[1] * (self._for_draws.width + 16))
        native.require_memory(threads * each, f"the slice flow on {self.lattice}", "use fewer threads")
        return threads


def _arranged(plain: SlicePack, lanes: int, bf16: bool) -> dict[str, Tensor]:
    def padded(values: Tensor, multiple: int = lanes) -> Tensor:
        return pad(values, (0, -values.shape[-1] % multiple))

    def side_by_side(values: Tensor, nets: int) -> Tensor:
        """[..., H] with an axis of the two nets → [..., both nets' channels]"""
        return padded(values, 2).movedim(nets, -2).flatten(-2)

    def after_celu(weights: Tensor) -> Tensor:
        """[..., 2H, W] → the same with each sign's inputs padded to an even number"""
        return padded(weights.mT.unflatten(-1, (2, -1)), 2).flatten(-2).mT

    def alternating(values: Tensor) -> Tensor:
        """[..., values then gates] → a vector of values, a vector of their gates, and so on"""
        return padded(values.unflatten(-1, (2, -1))).unflatten(-1, (-1, lanes)).transpose(-2, -3).flatten(-3)

    def matrix(weights: Tensor, bias: Tensor | None = None) -> Tensor:
        """[..., inputs, outputs] and [..., outputs] → [..., pairs of vectors, 1 + words, 2 · lanes]"""
        bias = torch.zeros_like(weights[..., 0, :]) if bias is None else bias
        if bf16:
            weights = weights.mT.bfloat16().flatten().view(torch.float32).view(*bias.shape, -1).mT
        rows = padded(torch.cat([bias.unsqueeze(-2), weights], -2), 2 * lanes)
        return rows.unflatten(-1, (-1, 2 * lanes)).transpose(-2, -3)

    tensors = {
        "block_conv": matrix(plain.block_conv.flatten(1, 2)),
        "block_skip": matrix(plain.block_skip),
        "block_hidden": matrix(after_celu(plain.block_hidden), plain.block_hidden_bias),
        "block_gate": matrix(alternating(plain.block_gate), alternating(plain.block_gate_bias)),
        "projection": matrix(side_by_side(plain.projection, 1), side_by_side(plain.projection_bias, 1)),
        "net_hidden": matrix(after_celu(plain.net_hidden), plain.net_hidden_bias),
        "net_gate": matrix(alternating(plain.net_gate.flatten(2, 3)), alternating(plain.net_gate_bias)),
        "stem": padded(plain.stem),
        "stem_bias": padded(plain.stem_bias),
        "block_scale": padded(plain.block_scale),
        "block_shift": padded(plain.block_shift),
        "first_projection": padded(side_by_side(plain.first_projection, 2)),
        "net_conv": padded(side_by_side(plain.net_conv, 1)),
        "net_out": padded(plain.net_out),
        "net_out_bias": plain.net_out_bias,
        "s_scale": plain.s_scale,
    }
    return {name: values.contiguous() for name, values in tensors.items()}
