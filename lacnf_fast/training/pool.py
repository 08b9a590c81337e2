"""The lattices that a run covers, and its batches."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import exp, log

import numpy as np
import torch
from torch import Tensor

from lacnf_fast import streams
from lacnf_fast.chains.classical import Ensemble
from lacnf_fast.errors import InputError, finite_number, whole_number
from lacnf_fast.lattice import Lattice
from lacnf_fast.streams import Streams

MAX_LATTICES = 4096
ROUND = 16  # an Ensemble makes this many fields at a time
PILOT_COUPLINGS = 17
PILOT_SAMPLES = 256
PILOT_SITES = 4096


def lattice_range(low: Lattice, high: Lattice, count: int = 48, aspect: float = 1, even: bool = False) -> list[Lattice]:
    """`count` lattices spread between two, the same ones on every call.

    The extents are log-uniform. With `aspect` > 1, every other lattice has its time extent stretched or shrunk by up
    to that factor. The couplings lie on the line from `low` to `high`, with a density proportional to the correlation
    length, which is where a flow has most to learn; if `even`, with a constant one.
    """
    low, high = Lattice.of(low).standard, Lattice.of(high).standard
    if (low.ndim, low.boundary) != (high.ndim, high.boundary):
        raise InputError("the two ends of a range must have the same dimension and boundary")
    if (count := whole_number("the size of the pool", count)) > MAX_LATTICES:
        raise InputError(f"a pool is limited to {MAX_LATTICES} lattices, not {count}")
    if (aspect := finite_number("aspect", aspect)) < 1:
        raise InputError(f"aspect must be at least 1, not {aspect:g}")

    def between(shape: Sequence[int], x: float) -> Lattice:
        lam, m2 = (float(f"{a + x * (b - a):.6g}") for a, b in ((low.lam, high.lam), (low.m2, high.m2)))
        return replace(low, shape=tuple(shape), lam=lam, m2=m2)

    @cache
    def cumulative_density(extent: int) -> np.ndarray:
        if even or (low.lam, low.m2) == (high.lam, high.m2):
            return grid
        lengths = np.array([_correlation_length(between([extent] * low.ndim, x)) for x in grid])
        cumulative = np.cumsum([0, *(lengths[1:] + lengths[:-1])])
        return cumulative / cumulative[-1]

    grid, lattices = np.linspace(0, 1, PILOT_COUPLINGS), []
    for i, (size, coupling, stretch) in enumerate(torch.quasirandom.SobolEngine(3, True, 0).draw(count).tolist()):
        shape = [_log_uniform(min(ends), max(ends), size) for ends in zip(low.shape, high.shape, strict=True)]
        if i % 2:
            shape[0] = max(2, round(shape[0] * aspect ** (2 * stretch - 1)))
        pilot_extent = 2 ** min(round(log(min(shape), 2)), round(log(PILOT_SITES, 2)) // low.ndim)
        lattices.append(between(shape, float(np.interp(coupling, cumulative_density(pilot_extent), grid))))
    return lattices


def _log_uniform(least: int, most: int, share: float) -> int:
    return min(most, max(least, round(exp(log(least - 0.5) + share * log((most + 0.5) / (least - 0.5))))))


def _correlation_length(lattice: Lattice) -> float:
    """Up to a factor: the root of the susceptibility of |M|, which peaks at the transition."""
    phi = Ensemble(lattice, 0, 1).draw(PILOT_SAMPLES).reshape(PILOT_SAMPLES, -1)
    return float(np.abs(phi.mean(1)).std() / phi.std())


class Pool:
    """Gives the lattices in turn, shuffled anew each round. Each keeps its own cluster chains."""

    def __init__(self, lattices: Sequence[Lattice], seed: int, replica: int, first_step: int, threads: int) -> None:
        self.lattices, self.seed, self.replica, self.threads = lattices, seed, replica, threads
        self._purpose = f"training from step {first_step}"
        self._shuffler = np.random.default_rng([seed, replica, first_step])
        self._queue: list[int] = []
        self._sources: dict[Lattice, tuple[Ensemble, np.ndarray]] = {}

    def next_lattice(self) -> Lattice:
        self._queue = self._queue or self._shuffler.permutation(len(self.lattices)).tolist()
        return self.lattices[self._queue.pop()]

    def fields(self, lattice: Lattice, n: int) -> Tensor:
        if lattice not in self._sources:
            ensemble = Ensemble(lattice, self._key(lattice, self._purpose), self.threads)
            self._sources[lattice] = ensemble, np.empty((0, *lattice.shape), np.float32)
        ensemble, stock = self._sources[lattice]
        if len(stock) < n:
            stock = np.concatenate([stock, ensemble.draw(-((len(stock) - n) // ROUND) * ROUND)])
        self._sources[lattice] = ensemble, stock[n:]
        return torch.from_numpy(stock[:n])

    def noise(self, lattice: Lattice, n: int, step: int) -> Tensor:
        return torch.from_numpy(streams.normal(self._key(lattice, f"training noise {step}"), 0, n, lattice.shape))

    def _key(self, lattice: Lattice, purpose: str) -> int:
        return Streams(self.seed, lattice, self.replica).key(purpose)
