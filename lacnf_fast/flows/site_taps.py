"""What a site of the site flow reads of its dependency set: a few linear *taps*.

The *frontier* is the current slice where it is drawn, and the previous slice elsewhere. A site reads, in this order:

    near      the frontier within two steps, one by one
    tails     the frontier farther off, along each spatial axis and on each side, with exponential weights

and on a periodic lattice, where that is close enough to matter:

    blurs     the first slice, averaged over about its distance in time, at the site and around it
    seams     the start of the current line along each spatial axis, as the line closes in on it
    closing   near and tails again, of the first slice
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import ceil, exp, prod
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from lacnf_fast import native

# These define the model: stored weights mean something else under other values.
NEAR = 2
CLOSING_SLICES = 3
SEAM_REACH = 8
BLUR_REACH = (7, 15)  # the distances in time up to which the outer and the inner blurs around a site are read
BLUR_LENGTHS = (0.4, 1.6)  # of the narrow and the wide blur, per unit of distance in time


class Tail(NamedTuple):
    """Σ decay^(distance − start) φ over one side of an axis, summed over the faster axes.

    On a periodic lattice it goes on for `wrap` sites past the edge: on the left always, into the previous slice; on
    the right, into the current slice, from the middle of the axis on. Thus each tail is a running sum.
    """

    axis: int
    decay: float
    start: int
    wrap: int


class Blur(NamedTuple):
    """The first slice under a periodic kernel decay^|distance| of unit sum, read at an offset. Arrays are by slice."""

    decay: ndarray  # [T]
    offset: ndarray  # [T, axis]
    read: ndarray  # [T], bool


@dataclass(frozen=True)
class Taps:
    shape: tuple[int, ...]
    periodic: bool
    lengths: tuple[float, ...]  # of the tails, in sites

    @property
    def space(self) -> tuple[int, ...]:
        return self.shape[1:]

    @cached_property
    def where(self) -> ndarray:
        """[site, axis]: the coordinates of a slice's sites."""
        return np.indices(self.space).reshape(len(self.space), prod(self.space)).T

    def site_at(self, where: ndarray) -> ndarray:
        """Coordinates [..., axis], which wrap around → sites [...]."""
        strides = np.array([prod(self.space[axis + 1 :]) for axis in range(len(self.space))], int)
        return where % np.array(self.space, int) @ strides

    @cached_property
    def offsets(self) -> ndarray:
        """[near tap, axis], the nearest first."""
        steps = np.array(list(product(range(-NEAR, NEAR + 1), repeat=len(self.space))), int)
        distance = abs(steps).sum(1)
        return steps[distance.argsort(kind="stable")[: np.count_nonzero(distance <= NEAR)]]

    @cached_property
    def near(self) -> ndarray:
        """[site, near tap]: the site that is read, or −1 past an open edge."""
        target = self.where[:, None] + self.offsets
        inside = ((target >= 0) & (target < np.array(self.space, int))).all(2)
        return np.where(inside | self.periodic, self.site_at(target), -1)

    @cached_property
    def tails(self) -> list[Tail]:
        """Each gives two taps, left and right."""
        last = len(self.space) - 1
        return [
            Tail(axis, exp(-1 / length), NEAR + 1 if axis == last else 1, self.periodic * min(ceil(4 * length), n // 2))
            for axis, n in enumerate(self.space)
            for length in self.lengths
        ]

    @cached_property
    def seams(self) -> ndarray:
        """[site, axis]: the site of the current slice that is read, or −1."""
        gap = np.array(self.space, int) - self.where
        start = self.site_at(self.where[:, None] * (1 - np.eye(len(self.space), dtype=int)))
        return np.where(self.periodic & (self.where > NEAR) & (gap > NEAR) & (gap <= SEAM_REACH), start, -1)

    @cached_property
    def closing(self) -> ndarray:
        """[T], bool: the slices that have closing taps."""
        return self.periodic & (np.arange(self.shape[0]) >= max(1, self.shape[0] - CLOSING_SLICES))

    @cached_property
    def blurs(self) -> list[Blur]:
        distance = np.arange(self.shape[0], 0, -1)
        octave = 2 ** np.floor(np.log2(distance))  # slices within an octave share their blurred copies
        narrow, wide = (np.exp(-1 / (length * octave)) for length in BLUR_LENGTHS)
        stride, read = (distance[:, None] + 1) // 2, self.periodic & (distance < self.shape[0])
        centre, *around = self.offsets
        return [
            Blur(narrow, stride * centre, read & ~self.closing),
            *(
                Blur(narrow, stride * offset, read & ~self.closing & (distance <= BLUR_REACH[-abs(offset).sum()]))
                for offset in around
            ),
            Blur(wide, stride * centre, read & (distance <= BLUR_REACH[-1])),
        ]

    @cached_property
    def gains(self) -> ndarray:
        """[tap]: factors that bring the taps of a nearly critical field to about the size of the field."""
        sizes = [
            prod(self.space[axis + 1 :]) * (1 - decay ** (self.space[axis] / 2)) / (1 - decay)
            for axis, decay, _, _ in self.tails
        ]
        frontier = np.r_[np.ones(len(self.offsets)), np.repeat(sizes, 2) ** -0.75]
        return np.r_[frontier, np.ones(len(self.blurs) + len(self.space)), frontier]

    @cached_property
    def matrices(self) -> Tensor:
        """[site, tap, 2 site′]: the weights, in near and tails, of the current and then of the previous slice."""
        hit = self.near.T[:, :, None] == np.arange(len(self.where))
        drawn = np.tri(len(self.where), k=-1, dtype=bool)
        current, previous = list(hit & drawn), list(hit & ~drawn)
        x, y = self.where[:, None], self.where[None, :]
        for axis, decay, start, wrap in self.tails:
            n, here, there = self.space[axis], x[..., axis], y[..., axis]
            in_line = (x[..., :axis] == y[..., :axis]).all(2)
            for weights, distance, reached in (
                (current, here - there, True),
                (previous, here - there + n, there >= n - wrap),
                (current, there + n - here, (there < wrap) & (here >= n // 2)),
                (previous, there - here, True),
            ):
                weights.append(in_line * reached * (distance >= start) * decay ** abs(distance - start))
        return torch.from_numpy(np.concatenate([np.stack(current, 1), np.stack(previous, 1)], 2, dtype=float))

    def of_first(self, first: Tensor) -> tuple[Tensor, Tensor]:
        """The flat first slice [n, site] → blurs and closing taps, each [n, T, site, tap]."""
        pairs = (len(self.offsets) + 2 * len(self.tails)) * len(self.where) ** 2
        size = 32 * (
            pairs + self.shape[0] * max(self.space, default=1) ** 2
        )  # `matrices` and the kernels, as they are made
        native.require_memory(size, f"the site flow's reference on a lattice of {self.shape}", "use backend 'cpu'")
        blurs = []
        for decay, offset, read in self.blurs:
            field = first.view(-1, 1, *self.space).expand(-1, len(decay), *self.space)
            for axis, n in enumerate(self.space):  # each axis is blurred in front, and put back last
                gap = (np.arange(n)[:, None] + offset[:, axis, None, None] - np.arange(n)) % n
                kernel = decay[:, None, None] ** gap + decay[:, None, None] ** (n - gap)
                kernel = torch.from_numpy(kernel / kernel.sum(2, keepdims=True)).to(first)
                field = torch.einsum("txy,nty...->nt...x", kernel, field)
            blurs.append(field.reshape(len(first), len(decay), -1) * torch.from_numpy(read).to(first)[:, None])
        closing = torch.einsum("ny,xky->nxk", torch.cat([first, first], 1), self.matrices.to(first))
        return torch.stack(blurs, 3), closing[:, None] * torch.from_numpy(self.closing).to(first)[:, None, None]

    def read(self, current: Tensor, previous: Tensor, blurs: Tensor, closing: Tensor, sites: slice) -> Tensor:
        """Flat slices [..., site], and `of_first` for them → all taps of some sites, [..., site, tap]."""
        both = torch.cat([current, previous], -1)
        frontier = torch.einsum("...y,xky->...xk", both, self.matrices[sites].to(current))
        seams = torch.from_numpy(self.seams[sites]).to(current.device)
        return torch.cat(
            [frontier, blurs[..., sites, :], current[..., seams] * (seams >= 0), closing[..., sites, :]], -1
        )
