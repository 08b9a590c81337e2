"""The BatchNorm of the paper's slice flows, frozen so that log q is a density.

The paper's models were trained, and run, on each time slice's statistics over the batch. Here those are measured once
per lattice and set of weights, on the model's own draws. Slice 0 is never measured: its input is the same everywhere,
so its variance is zero and the layer's output is exactly its bias.
"""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass, field
from threading import Lock
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from lacnf_fast import streams
from lacnf_fast.flows.weights import digest
from lacnf_fast.lattice import Lattice

if TYPE_CHECKING:
    from lacnf_fast.flows.slice import SliceFlow

DRAWS = 2500
MEASURED_SITES = 32 * DRAWS  # per slice: longer slices average over more sites, and need fewer draws
NOISE_KEY = 2304_01798
CACHED_TABLES = 64

_cache: OrderedDict[tuple[object, ...], tuple[Tensor, Tensor]] = OrderedDict()
_cache_lock = Lock()


@dataclass
class Table:
    """Normalizes by a fixed scale and shift, both [T, blocks, W/2]."""

    scale: Tensor
    shift: Tensor

    def __call__(self, times: slice, block: int, y: Tensor) -> Tensor:
        scale, shift = (values[times, block].T[:, None, :, None] for values in (self.scale, self.shift))
        return y * scale + shift


@dataclass
class BatchStatistics:
    """Normalizes each slice by its own mean and biased variance over sites and samples, and keeps them."""

    layers: list[nn.BatchNorm1d]
    means: list[Tensor] = field(default_factory=list)
    variances: list[Tensor] = field(default_factory=list)

    def __call__(self, times: slice, block: int, y: Tensor) -> Tensor:
        if not self.layers:
            return y
        variance, mean = torch.var_mean(y, (1, 3), correction=0)
        self.means.append(mean.detach().T)
        self.variances.append(variance.detach().T)
        later = torch.arange(times.start, times.stop, device=y.device) > 0
        scale, shift = _affine(self.layers[block], mean.T, variance.T, later)
        return y * scale.T[:, None, :, None] + shift.T[:, None, :, None]

    def measured(self) -> tuple[Tensor, Tensor]:
        """The means and the variances so far, both [slices, blocks, W/2]."""
        blocks = len(self.layers)
        mean, variance = (
            torch.stack([torch.cat(values[block::blocks]) for block in range(blocks)], 1)
            for values in (self.means, self.variances)
        )
        return mean, variance


def frozen_table(flow: SliceFlow, lattice: Lattice) -> tuple[Tensor, Tensor]:
    """Scale and shift, both [T, blocks, W/2], differentiable in the layers' own weights."""
    layers = flow.batch_statistics().layers
    like = layers[0].weight
    later = torch.arange(lattice.shape[0], device=like.device) > 0
    mean, variance = (values.to(like) for values in _statistics(flow, lattice))
    columns = [_affine(layer, mean[:, i], variance[:, i], later) for i, layer in enumerate(layers)]
    return torch.stack([scale for scale, _ in columns], 1), torch.stack([shift for _, shift in columns], 1)


def _affine(layer: nn.BatchNorm1d, mean: Tensor, variance: Tensor, later: Tensor) -> tuple[Tensor, Tensor]:
    """Statistics [slices, W/2] → scale and shift."""
    scale = layer.weight * (variance + layer.eps).rsqrt() * later[:, None]
    return scale, layer.bias - mean * scale


@torch.compiler.disable
def _statistics(flow: SliceFlow, lattice: Lattice) -> tuple[Tensor, Tensor]:
    key = (digest(flow), lattice.shape, lattice.lam, lattice.boundary)
    with _cache_lock:
        if key not in _cache:
            draws = max(2, min(DRAWS, MEASURED_SITES // lattice.shape[1]))
            statistics = flow.batch_statistics()
            with torch.inference_mode(False), torch.no_grad():
                noise = torch.from_numpy(streams.normal(NOISE_KEY, 0, draws, lattice.shape))
                flow.transform(lattice, noise.to(statistics.layers[0].weight), statistics)
                _cache[key] = statistics.measured()
            if len(_cache) > CACHED_TABLES:
                _cache.popitem(last=False)
        _cache.move_to_end(key)
        return _cache[key]
