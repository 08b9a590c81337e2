"""The paper's flow, Models 1 and 2: one time slice at a time, given the slice before it and the first one."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import glu, leaky_relu, pad

from lacnf_fast.errors import InputError
from lacnf_fast.flows.base import Flow, log_normal
from lacnf_fast.flows.batch_norm import BatchStatistics, Table, frozen_table
from lacnf_fast.flows.layers import Conv, Couplings, Grid, celu, checked_size, elu, grid_of
from lacnf_fast.lattice import Lattice

# (some time slices, a block's index, its convolution's output [W/2, X, those slices, n]) → that output, normalized
type Normalize = Callable[[slice, int, Tensor], Tensor]


class Block(nn.Module):
    """A gated block of the feature network. The caller gathers, applies `conv` and normalizes."""

    def __init__(self, width: int, skip: bool, batch_norm: bool) -> None:
        super().__init__()
        self.conv = Conv(width, width // 2, 3)
        self.bn = nn.BatchNorm1d(width // 2) if batch_norm else None
        self.conv1 = Conv(width, width, 1)
        self.skip_net = Conv(width, width // 2, 1) if skip else None
        self.conv2 = Conv(width, 2 * width, 1)

    def forward(self, y: Tensor, skip: Tensor | None) -> Tensor:
        if self.skip_net is not None:
            y = y + self.skip_net(skip)
        return glu(self.conv2(leaky_relu(self.conv1(celu(y)))), 0)


class SliceFlow(Flow):
    """q(φ) = Π_t q(φ_t | φ_(t−1), φ_0, t/T, λ), each factor `depth` couplings of `width` channels.

    `batch_norm` adds the BatchNorm layers of the paper's models; batch_norm.py says how they are frozen. On an open
    lattice the convolutions are padded with zeros, and the first slice reads as zero.
    """

    kind = "slice"

    def __init__(self, depth: int = 8, width: int = 16, batch_norm: bool = False) -> None:
        super().__init__()
        self.depth, self.width = depth, width = checked_size(depth, width)
        self.batch_norm = bool(batch_norm)
        self.config = {"depth": depth, "width": width, "batch_norm": self.batch_norm}
        blocks = [Block(width, skip, self.batch_norm) for skip in (False, False, True, True)]
        self.nets = nn.ModuleList([nn.Sequential(Conv(5, width, 3)), *blocks])
        self.realnvp = Couplings(depth, width, ndim=1)

    def check(self, lattice: Lattice) -> None:
        if lattice.ndim != 2:
            raise InputError(f"the slice flow needs a lattice of 2 dimensions, not {lattice.ndim}")

    def batch_statistics(self) -> BatchStatistics:
        """A `Normalize` that uses each slice's statistics over the batch, as the paper does while it trains."""
        return BatchStatistics([module for module in self.nets.modules() if isinstance(module, nn.BatchNorm1d)])

    def normalization(self, lattice: Lattice, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
        """The scale and the shift of each block's convolution, both [T, 4 blocks, W/2], where the weights are.

        Statistics that have yet to be measured are measured on `device`, or else there too.
        """
        if self.batch_norm:
            return frozen_table(self, lattice, device)
        ones = next(self.parameters()).new_ones(lattice.shape[0], 4, self.width // 2)
        return ones, 0 * ones

    def features(
        self,
        lattice: Lattice,
        times: slice,
        before: Tensor,
        first: Tensor,
        normalize: Normalize,
        grid: Grid | None = None,
    ) -> Tensor:
        """The slices before those at `times` and the first one, both [X, times, n] → [W, X, times, n].

        torch.compile needs the `grid` given, since it cannot trace its cache.
        """
        gather = (grid or self.grid(lattice, before)).everywhere.gather
        t = torch.arange(times.start, times.stop, dtype=before.dtype, device=before.device)[:, None]
        first = first * (t > 0) * lattice.periodic
        inputs = torch.broadcast_tensors(before, first, t / lattice.shape[0], 0 * t + (t == 0), 0 * t + lattice.lam)
        norm = partial(normalize, times)

        def block(i: int, h: Tensor, skip: Tensor | None = None) -> Tensor:
            return self.nets[i](norm(i - 1, self.nets[i].get_submodule("conv")(gather(h))), skip)

        h0 = elu(self.nets[0](gather(torch.stack(inputs))))
        h1 = h0 + block(1, h0)
        h2 = h1 + block(2, h1)
        h3 = h2 + block(3, h2, h1)
        return block(4, h3, h0)

    def transform(self, lattice: Lattice, noise: Tensor, normalize: Normalize | None = None) -> tuple[Tensor, Tensor]:
        """A `normalize` that is given is for training, which passes no gradient through the earlier slices."""
        detach, normalize = normalize is not None, normalize or self._frozen(lattice)
        grid, log_q = self.grid(lattice, noise), log_normal(noise)
        slices: list[Tensor] = []
        for t, z in enumerate(noise.permute(2, 1, 0).contiguous().split(1, dim=1)):
            given = (slices[-1], slices[0]) if t else (0 * z, 0 * z)
            before, first = (row.detach() if detach else row for row in given)
            phi, log_det = self.realnvp(z, self.features(lattice, slice(t, t + 1), before, first, normalize), grid)
            slices.append(phi)
            log_q = log_q - log_det.sum((0, 1))
        return torch.cat(slices, 1).permute(2, 1, 0).contiguous(), log_q

    def conditioned(
        self, lattice: Lattice, phi: Tensor, normalize: Normalize | None = None
    ) -> tuple[Tensor, Tensor, Grid]:
        """Fields [n, T, X] as the couplings take them, all slices at once: [X, T, n], their features and grid."""
        x, normalize = phi.permute(2, 1, 0).contiguous(), normalize or self._frozen(lattice)
        features = self.features(lattice, slice(0, x.shape[1]), pad(x[:, :-1], (0, 0, 1, 0)), x[:, :1], normalize)
        return x, features, self.grid(lattice, phi)

    def log_prob(self, lattice: Lattice, phi: Tensor, normalize: Normalize | None = None) -> Tensor:
        noise, log_det = self.realnvp.inverse(*self.conditioned(lattice, phi, normalize))
        return log_normal(noise.permute(2, 1, 0)) - log_det.sum((0, 1))

    @staticmethod
    def grid(lattice: Lattice, like: Tensor) -> Grid:
        return grid_of(lattice.shape[1:], lattice.periodic, like.device)

    def _frozen(self, lattice: Lattice) -> Normalize:
        return Table(*self.normalization(lattice)) if self.batch_norm else lambda times, block, y: y
