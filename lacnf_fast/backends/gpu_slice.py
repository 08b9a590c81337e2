"""What both GPU back ends of the slice flow share: its weights as the kernels read them, and the kernels' arguments."""

from __future__ import annotations

# They import Triton, which the site flow's back end does not need.
__lazy_modules__ = [f"lacnf_fast.kernels.{name}" for name in ("couplings", "features", "launch", "tiles", "totals")]

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

import torch
from torch import Tensor
from torch.nn.functional import pad

from lacnf_fast.backends.gpu import GpuBackend, empty_proposals, missing
from lacnf_fast.backends.slice_pack import SlicePack, multiply_adds, pack
from lacnf_fast.errors import InputError
from lacnf_fast.flows.slice import SliceFlow
from lacnf_fast.kernels.couplings import couplings
from lacnf_fast.kernels.features import features
from lacnf_fast.kernels.launch import Launch
from lacnf_fast.kernels.tiles import PLANES
from lacnf_fast.kernels.tiling import Tiling, tiling_for
from lacnf_fast.kernels.totals import totals
from lacnf_fast.lattice import Lattice

OPERANDS = {"fp32": torch.float32, "bf16": torch.bfloat16}


class SliceModel:
    """One flow on one lattice, with products in one type."""

    def __init__(
        self, plain: SlicePack, lattice: Lattice, tiling: Tiling, operand: torch.dtype, device: torch.device
    ) -> None:
        self.lattice, self.tiling, self.operand, self.device = lattice, tiling, operand, device
        self.depth, _, width = plain.net_out.shape
        self.width = tiling.padded(width)
        self.scratch_per_sample = PLANES.value * lattice.shape[1] * self.width
        arranged = _arranged(plain, tiling, operand)
        self.weights = {name: values.contiguous().to(device, copy=True) for name, values in arranged.items()}


class SliceJob:
    """The buffers and launches that turn n samples of noise into fields, or the reverse.

    A driver fills `given`, copies it to `x` and zeroes `log_det`. The launches, in their `order`, leave `results`.
    """

    def __init__(self, model: SliceModel, n: int, inverse: bool, multiprocessors: int, rows: int | None = None) -> None:
        (times, length), tiling = model.lattice.shape, replace(model.tiling, rows=rows or model.tiling.rows)
        group = tiling.group(length, n, multiprocessors)
        programs = ceil(n / group)

        self.results = empty_proposals(model.lattice, n, True, model.device)
        fields = self.results["fields"]
        noise = torch.empty_like(fields)
        self.given, self.x = (fields, noise) if inverse else (noise, fields)
        self.log_det = fields.new_empty(n, length, dtype=torch.float64)
        self.scratch = fields.new_empty(programs * group * model.scratch_per_sample, dtype=model.operand)
        values = {
            **model.weights,
            **self.results,
            "samples": n,
            "group": group,
            "times": times,
            "length": length,
            "periodic": int(model.lattice.periodic),
            "chunks": model.width // tiling.columns,
            "depth": model.depth,
            "inverse": int(inverse),
            "noise": noise,
            "x": self.x,
            "log_det": self.log_det,
            "scratch": self.scratch,
        }
        self.launches = [Launch.bound(kernel, tiling, programs, values) for kernel in (features, couplings, totals)]

    def order(self) -> Iterator[tuple[Launch, int]]:
        """Each launch with its t, as `run_slices` of csrc/cuda/slice.cu queues them."""
        (features, couplings, totals), times = self.launches, self.x.shape[1]
        yield couplings, 0
        for t in range(1, times):
            yield from ((features, t), (couplings, t))
        yield totals, times


class GpuSliceBackend(GpuBackend):
    """In bf16 only the draws are: `log_prob` stays the density of the fp32 model."""

    def __init__(self, flow: SliceFlow, lattice: Lattice, device: torch.device, precision: str = "fp32") -> None:
        super().__init__(lattice, device, precision)
        with self.selected():
            reason = missing("triton")
        if reason:
            raise InputError(f"the slice flow cannot run on backend '{self.name}' here: {reason}")
        self.multiply_adds = multiply_adds(flow.depth, flow.width, lattice.shape)
        plain = pack(flow, lattice, self.device)
        models = {
            name: SliceModel(plain, lattice, tiling_for(flow.width, name), OPERANDS[name], self.device)
            for name in {"fp32", precision}
        }
        self.for_draws, self.for_density = models[precision], models["fp32"]
        programs = 8 * self.multiprocessors  # several rounds of them, so that the last, partial one costs little
        group = self.for_draws.tiling.group(lattice.shape[1], 2**31, self.multiprocessors)
        # Beside the scratch there are the noise, the fields and a copy of the results.
        self.batch = self.fitting(programs * group, 4 * self.for_density.scratch_per_sample + 20 * lattice.sites)
        self.batch_without_fields = self.batch


def _arranged(plain: SlicePack, tiling: Tiling, operand: torch.dtype) -> dict[str, Tensor]:
    """Padded channels have zero weights and biases, so they hold zeros throughout."""
    width = tiling.padded(plain.net_out.shape[-1])

    def whole(values: Tensor) -> Tensor:
        return pad(values, (0, width - values.shape[-1]))

    def half(values: Tensor) -> Tensor:
        return pad(values, (0, width // 2 - values.shape[-1]))

    def alternating(values: Tensor) -> Tensor:
        """[..., values then gates] → a value, its gate, and so on"""
        return whole(values.unflatten(-1, (2, -1))).mT.flatten(-2)

    def tiled(matrix: Tensor, outputs: int, inputs: int) -> Tensor:
        """[..., all outputs, all inputs] → [..., tiles down, tiles across, outputs, inputs]"""
        return matrix.unflatten(-1, (-1, inputs)).unflatten(-3, (-1, outputs)).transpose(-2, -3).to(operand)

    def convolution(weights: Tensor, outputs: int, inputs: int) -> Tensor:
        """[..., taps, W, padded outputs]"""
        return tiled(whole(weights.movedim(-1, -3)).flatten(-2), outputs, inputs)

    def after_celu(weights: Tensor) -> Tensor:
        """[..., W, W]. A tile takes both signs of some channels of y."""
        signs = half(whole(weights).mT.unflatten(-1, (2, -1))).unflatten(-1, (-1, tiling.half))
        return tiled(signs.transpose(-2, -3).flatten(-3), tiling.columns, 2 * tiling.half)

    return {
        "stem": whole(plain.stem),
        "stem_bias": whole(plain.stem_bias),
        "block_conv": convolution(half(plain.block_conv), tiling.half, tiling.step),
        "block_scale": half(plain.block_scale),
        "block_shift": half(plain.block_shift),
        "block_skip": convolution(half(plain.block_skip).unsqueeze(-3), tiling.half, tiling.step),
        "block_hidden": after_celu(plain.block_hidden),
        "block_hidden_bias": whole(plain.block_hidden_bias),
        "block_gate": convolution(
            alternating(plain.block_gate).unsqueeze(-3), tiling.block_gates, tiling.step if tiling.wide else width
        ),
        "block_gate_bias": alternating(plain.block_gate_bias),
        "first_features": whole(plain.first_features).to(operand),
        "projection": convolution(half(plain.projection).unsqueeze(-3), tiling.half, tiling.step),
        "projection_bias": half(plain.projection_bias),
        "net_conv": half(plain.net_conv),
        "net_hidden": after_celu(plain.net_hidden),
        "net_hidden_bias": whole(plain.net_hidden_bias),
        "net_gate": convolution(alternating(plain.net_gate), tiling.gates, tiling.gate_step),
        "net_gate_bias": alternating(plain.net_gate_bias),
        "net_out": whole(plain.net_out),
        "net_out_bias": plain.net_out_bias,
        "s_scale": plain.s_scale,
    }
