"""The layers that the slice and checkerboard flows share, under the state-dict keys of the paper's author.

Fields are [sites, ...] and activations [channels, sites, ...], with the batch last. A convolution is then a gather of
whole rows and one matrix product, at any chosen sites and in any dimension.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import log, prod

import torch
from torch import Tensor, nn
from torch.nn.functional import glu, leaky_relu

from lacnf_fast.errors import InputError, whole_number

MAX_DEPTH = 64
MAX_WIDTH = 512


@dataclass(frozen=True)
class Stencil:
    """Some sites of a grid, with their 3 or 3×3 neighbourhoods."""

    sites: Tensor  # [m]
    taps: Tensor  # [3^d · m]: indices of sites
    outside: Tensor | None  # on an open grid, which of `taps` lie beyond the edge

    def gather(self, h: Tensor) -> Tensor:
        """[channels, all sites, ...] → [channels · 3^d, m, ...]"""
        rows = h.index_select(1, self.taps)
        if self.outside is not None:
            rows = rows.masked_fill(self.outside.view(-1, *[1] * (h.ndim - 2)), 0)
        return rows.view(len(h) * len(self.taps) // len(self.sites), len(self.sites), *h.shape[2:])


@dataclass(frozen=True)
class Grid:
    """The stencils of all the sites of a slice or a lattice, and of its even and its odd ones."""

    everywhere: Stencil
    parities: tuple[Stencil, Stencil]


@lru_cache(maxsize=256)
@torch.inference_mode(False)  # the cached indices must serve autograd too
def grid_of(shape: tuple[int, ...], periodic: bool, device: torch.device) -> Grid:
    extents = torch.tensor(shape, device=device)
    sites = torch.arange(prod(shape), device=device)
    where = torch.stack(torch.unravel_index(sites, shape), 1)
    steps = torch.cartesian_prod(*[torch.arange(-1, 2, device=device)] * len(shape)).view(-1, 1, len(shape))

    def stencil(chosen: Tensor) -> Stencil:
        near = (where[chosen] + steps).flatten(0, 1)
        outside = None if periodic else (near != near % extents).any(1)
        return Stencil(chosen, sites.view(shape)[tuple((near % extents).T)], outside)

    odd = where.sum(1) % 2 == 1
    return Grid(stencil(sites), (stencil(sites[~odd]), stencil(sites[odd])))


def checked_size(depth: int, width: int) -> tuple[int, int]:
    depth, width = whole_number("depth", depth), whole_number("width", width, least=2)
    if width % 2:
        raise InputError(f"width must be even, not {width}")
    if depth > MAX_DEPTH or width > MAX_WIDTH:
        raise InputError(f"depth is limited to {MAX_DEPTH} and width to {MAX_WIDTH}; got {depth} and {width}")
    return depth, width


class Conv(nn.Module):
    """The weights of a convolution, shaped and initialized as PyTorch's. A wide one takes gathered input."""

    def __init__(self, inputs: int, outputs: int, kernel: int, ndim: int = 1) -> None:
        super().__init__()
        bound = (inputs * kernel**ndim) ** -0.5
        self.weight = nn.Parameter(torch.empty(outputs, inputs, *[kernel] * ndim).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))

    def forward(self, h: Tensor) -> Tensor:
        return torch.addmm(self.bias[:, None], self.weight.flatten(1), h.flatten(1)).unflatten(1, h.shape[1:])


def elu(y: Tensor) -> Tensor:
    """PyTorch's own calls expm1, which takes up to 15 times as long on a CPU: as long as the matrix products."""
    positive = y.relu()
    return ((y - positive).mul_(1 / log(2)).exp2_() + positive).sub_(1)


def celu(y: Tensor) -> Tensor:
    return elu(torch.cat([y, -y]))


class Conditioner(nn.Module):
    """The network that gives a coupling's log-scale or its shift, at the sites that the coupling updates."""

    def __init__(self, width: int, ndim: int) -> None:
        super().__init__()
        self.conv = Conv(1, width // 2, 3, ndim)
        self.conv1 = Conv(width, width, 1, ndim)
        self.skip_net = Conv(width, width // 2, 1, ndim)
        self.conv2 = Conv(width, 2 * width, 3, ndim)
        self.conv3 = Conv(width, 1, 1, ndim)

    def forward(self, frozen: Tensor, features: Tensor, updated: Stencil) -> Tensor:
        hidden = leaky_relu(self.conv1(celu(self.conv(frozen) + self.skip_net(features))))
        return self.conv3(glu(self.conv2(updated.gather(hidden)), 0))[0]


class Couplings(nn.Module):
    """Affine couplings x ← x·exp(s) + t, on the even and the odd sites in turn."""

    def __init__(self, depth: int, width: int, ndim: int) -> None:
        super().__init__()
        self.s = nn.ModuleList(Conditioner(width, ndim) for _ in range(depth))
        self.t = nn.ModuleList(Conditioner(width, ndim) for _ in range(depth))
        self.s_scale = nn.ParameterList(nn.Parameter(torch.randn(())) for _ in range(depth))

    def affine(self, i: int, x: Tensor, features: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        """s and t of coupling i, shaped like x and zero on the sites that it leaves alone."""
        updated = grid.parities[i % 2]
        frozen = grid.everywhere.gather(x.index_fill(0, updated.sites, 0)[None])
        s = self.s_scale[i] * self.s[i](frozen, features, updated).tanh()
        t = self.t[i](frozen, features, updated)
        zero = torch.zeros_like(x)
        return zero.index_copy(0, updated.sites, s.to(x.dtype)), zero.index_copy(0, updated.sites, t.to(x.dtype))

    def forward(self, x: Tensor, features: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        """Noise → fields, and log |∂fields/∂noise| site by site, in float64."""
        log_det = torch.zeros_like(x, dtype=torch.float64)
        for i in range(len(self.s)):
            s, t = self.affine(i, x, features, grid)
            x, log_det = x * s.exp() + t, log_det + s
        return x, log_det

    def inverse(self, x: Tensor, features: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        """Fields → noise, and the same log |∂fields/∂noise|."""
        log_det = torch.zeros_like(x, dtype=torch.float64)
        for i in reversed(range(len(self.s))):
            s, t = self.affine(i, x, features, grid)
            x, log_det = (x - t) * (-s).exp(), log_det + s
        return x, log_det
