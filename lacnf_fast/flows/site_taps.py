"""What a site of the site flow reads of its dependency set: a few linear *taps*.

The *frontier* is the current slice where it is drawn, and the previous slice elsewhere. A site reads, in this order:

    near      the frontier within two steps, one by one
    tails     the frontier farther off, along each spatial axis and on each side, with exponential weights
    spreads   the first slice, averaged over about its distance in time (periodic lattices, from t = 1 on)
    closing   near and tails again, of the first slice (periodic lattices, on the last slices only)
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import ceil, exp, prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

NEAR = 2
CLOSING_SLICES = 3


class Tail(NamedTuple):
    """Σ decay^(distance − start) φ over one side of an axis, summed over the faster axes.

    On a periodic lattice it goes on for `wrap` sites past the edge: on the left always, into the previous slice; on
    the right, into the current slice, from the middle of the axis on. Thus each tail is a running sum.
    """

    axis: int
    decay: float
    start: int
    wrap: int


@dataclass(frozen=True)
class Taps:
    shape: tuple[int, ...]
    periodic: bool
    lengths: tuple[float, ...]  # of the tails, in sites
    spreads: tuple[float, ...]  # of the first slice's smoothing, per unit of distance in time

    @property
    def space(self) -> tuple[int, ...]:
        return self.shape[1:]

    @cached_property
    def offsets(self) -> list[tuple[int, ...]]:
        steps = product(range(-NEAR, NEAR + 1), repeat=len(self.space))
        return [step for step in steps if sum(map(abs, step)) <= NEAR]

    @cached_property
    def tails(self) -> list[Tail]:
        """Each gives two taps, left and right."""
        last = len(self.space) - 1
        return [
            Tail(axis, exp(-1 / length), NEAR + 1 if axis == last else 1, self.periodic * min(ceil(4 * length), n // 2))
            for axis, n in enumerate(self.space)
            for length in self.lengths
        ]

    @property
    def count(self) -> int:
        return 2 * (len(self.offsets) + 2 * len(self.tails)) + len(self.spreads)

    @cached_property
    def spread_decays(self) -> np.ndarray:
        """[T, spreads]. Distances are rounded down to powers of two, so that slices share their smoothed copies."""
        distance = np.arange(self.shape[0], 0, -1)
        return np.exp(-1 / np.outer(2 ** np.floor(np.log2(distance)), self.spreads))

    @cached_property
    def reads_first(self) -> tuple[np.ndarray, np.ndarray]:
        """Two masks [T]: the slices that have spreads, and those that have closing taps."""
        t = np.arange(self.shape[0])
        spread = (t > 0) & self.periodic
        return spread, spread & (t >= self.shape[0] - CLOSING_SLICES)

    @property
    def gains(self) -> np.ndarray:
        """[count]: factors that bring the taps of a nearly critical field to about the size of the field."""
        sizes = [
            prod(self.space[axis + 1 :]) * (1 - decay ** (self.space[axis] / 2)) / (1 - decay)
            for axis, decay, _, _ in self.tails
        ]
        row = np.r_[np.ones(len(self.offsets)), np.repeat(sizes, 2) ** -0.75]
        return np.r_[row, np.ones(len(self.spreads)), row]

    @cached_property
    def matrices(self) -> tuple[Tensor, Tensor]:
        """Two of [site, tap, site′] within a slice: the weights of the current and the previous slice in near and tails."""
        sites = prod(self.space)
        where = np.indices(self.space).reshape(len(self.space), sites).T
        x, y = where[:, None], where[None, :]
        drawn = np.tri(sites, k=-1, dtype=bool)
        current, previous = [], []
        for offset in self.offsets:
            gap = x + np.array(offset, int) - y
            hit = ((gap % np.array(self.space, int) if self.periodic else gap) == 0).all(2)
            current.append(hit & drawn)
            previous.append(hit & ~drawn)
        for axis, decay, start, wrap in self.tails:
            n, here, there = self.space[axis], x[..., axis], y[..., axis]
            in_line = (x[..., :axis] == y[..., :axis]).all(2)
            for slices, distance, reached in (
                (current, here - there, True),
                (previous, here - there + n, there >= n - wrap),
                (current, there + n - here, (there < wrap) & (here >= n // 2)),
                (previous, there - here, True),
            ):
                slices.append(in_line * reached * (distance >= start) * decay ** abs(distance - start))
        return torch.from_numpy(np.stack(current, 1)).double(), torch.from_numpy(np.stack(previous, 1)).double()

    def of_frontier(self, current: Tensor, previous: Tensor, sites: slice = slice(None)) -> Tensor:
        """Flat slices [..., site′] → near and tails, [..., site, tap]."""
        matrices = torch.cat([matrix[sites] for matrix in self.matrices], 2).to(current)
        return torch.einsum("...y,xky->...xk", torch.cat([current, previous], -1), matrices)

    def of_first(self, first: Tensor) -> Tensor:
        """The flat first slice [n, site′] → spreads and closing taps, [n, T, site, tap]."""
        decay = torch.from_numpy(self.spread_decays).to(first)[..., None, None]
        smooth = first.view(-1, 1, 1, *self.space).expand(-1, *decay.shape[:2], *self.space)
        for n in self.space:  # the first spatial axis is smoothed, then moved to the end
            gap = (torch.arange(n)[:, None] - torch.arange(n)).to(first) % n
            kernel = decay**gap + decay ** (n - gap)
            kernel = kernel / kernel.sum(3, keepdim=True)
            smooth = torch.einsum("tkxy,ntky...->ntk...x", kernel, smooth)
        spreads = smooth.reshape(len(first), *decay.shape[:2], -1).transpose(2, 3)
        spread, closing = (torch.from_numpy(mask).to(first)[:, None, None] for mask in self.reads_first)
        return torch.cat([spread * spreads, closing * self.of_frontier(first, first)[:, None]], 3)
