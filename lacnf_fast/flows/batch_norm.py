"""The BatchNorm of the paper's slice flows, frozen so that log q is a density.

The paper's models were trained, and run, on each time slice's statistics over the batch. Here those are measured once
per lattice and set of weights, on the model's own draws. Slice 0 is never measured: its input is the same everywhere,
so its variance is zero and the layer's output is exactly its bias. Any fixed statistics give an exact chain, and poor
ones only cost acceptance.
"""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from lacnf_fast.flows.settings import without_autocast
from lacnf_fast.flows.weights import digest
from lacnf_fast.lattice import Lattice
from lacnf_fast.storage.statistics import load_statistics, save_statistics

if TYPE_CHECKING:
    from lacnf_fast.flows.slice import SliceFlow

DRAWS = 256
MEASURED_SITES = 32 * DRAWS  # per slice: longer slices average over more sites, and need fewer draws
SOBOL_DIMENSIONS = 1024


@dataclass
class Table:
    """Normalizes by a fixed scale and shift, both [T, blocks, W/2]."""

    scale: Tensor
    shift: Tensor

    def __call__(self, times: slice, block: int, y: Tensor) -> Tensor:
        return _applied(self.scale[times, block], self.shift[times, block], y)


@dataclass
class BatchStatistics:
    """Normalizes each slice by its own mean and biased variance over sites and samples, and keeps them."""

    layers: list[nn.BatchNorm1d]
    kept: list[Tensor] = field(default_factory=list)

    def __call__(self, times: slice, block: int, y: Tensor) -> Tensor:
        if not self.layers:
            return y
        mean = y.mean((1, 3), keepdim=True)  # `var_mean` over these two axes takes several times as long
        moments = torch.stack([mean[:, 0, :, 0], (y - mean).square().mean((1, 3))]).mT
        self.kept.append(moments.detach())
        return _applied(*_affine(self.layers[block], moments, times.start), y)

    def measured(self) -> Tensor:
        """The means and the variances so far, [2, slices, blocks, W/2]."""
        blocks = len(self.layers)
        return torch.stack([torch.cat(self.kept[block::blocks], 1) for block in range(blocks)], 2)


def frozen_table(flow: SliceFlow, lattice: Lattice, device: torch.device | None) -> tuple[Tensor, Tensor]:
    """Scale and shift, both [T, blocks, W/2], differentiable in the layers' own weights."""
    layers = flow.batch_statistics().layers
    like = layers[0].weight
    moments = _statistics(flow, lattice, device or like.device).to(like)
    columns = [_affine(layer, moments[:, :, block], 0) for block, layer in enumerate(layers)]
    return torch.stack([scale for scale, _ in columns], 1), torch.stack([shift for _, shift in columns], 1)


def even_noise(n: int, shape: tuple[int, ...]) -> Tensor:
    """[n, *shape]: standard normal noise from Sobol points, with averages like those of about 10 n random draws.

    Sites beyond the points' dimension take the same points again, in another order.
    """
    sites, generator = shape[0] * shape[1], torch.Generator().manual_seed(0)
    with torch.device("cpu"):
        sobol = torch.quasirandom.SobolEngine(min(sites, SOBOL_DIMENSIONS), scramble=True, seed=0)
        points = torch.special.ndtri(sobol.draw(n, dtype=torch.float64) + 2**-31).float()  # of cells 2⁻³⁰ wide
        orders = [torch.randperm(n, generator=generator) for _ in range(0, sites, SOBOL_DIMENSIONS)]
    return torch.cat([points[order] for order in orders], 1)[:, :sites].unflatten(1, shape)


def _affine(layer: nn.BatchNorm1d, moments: Tensor, start: int) -> tuple[Tensor, Tensor]:
    """Means and variances [2, slices from `start` on, W/2] → scale and shift."""
    mean, variance = moments
    later = torch.arange(start, start + len(mean), device=mean.device)[:, None] > 0
    scale = layer.weight * (variance + layer.eps).rsqrt() * later
    return scale, layer.bias - mean * scale


def _applied(scale: Tensor, shift: Tensor, y: Tensor) -> Tensor:
    """Both [slices, W/2], on y [W/2, X, slices, n]."""
    return y * scale.T[:, None, :, None] + shift.T[:, None, :, None]


def _statistics(flow: SliceFlow, lattice: Lattice, device: torch.device) -> Tensor:
    """From this process's memory, from the user's cache, or measured on `device`."""
    draws = max(2, min(DRAWS, MEASURED_SITES // lattice.shape[1]))
    name = f"{draws} Sobol draws of {digest(flow)} on {lattice.shape} {lattice.boundary} at {lattice.lam!r}"
    if not (known := _remembered(name)):
        with torch.inference_mode(False):  # they must serve autograd too
            if (moments := load_statistics(name)) is None:
                save_statistics(name, moments := _measured(flow, lattice, draws, device))
        known.append(moments)
    return known[0]


@lru_cache(maxsize=64)
def _remembered(name: str) -> list[Tensor]:
    """Empty at first. Threads that both measure both take the first result."""
    return []


def _measured(flow: SliceFlow, lattice: Lattice, draws: int, device: torch.device) -> Tensor:
    """In fp32 whatever the caller's settings, since other callers get the result too."""
    like = next(flow.parameters())
    if (like.device, like.dtype) != (device, torch.float32):
        flow = deepcopy(flow).to(device, torch.float32)
    statistics = flow.batch_statistics()
    with torch.no_grad(), without_autocast(device):
        flow.transform(lattice, even_noise(draws, lattice.shape).to(device), statistics)
    return statistics.measured().cpu()
