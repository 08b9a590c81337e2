"""Two-point functions, and the masses and lengths that follow from them. No mean is subtracted, since ⟨φ⟩ = 0.

G(r) = G(−r) in every sample, so only half of a periodic correlator is measured.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np

from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.analysis.gamma import estimate
from lacnf_fast.analysis.lags import squared, within_samples
from lacnf_fast.analysis.primaries import Linear, Primaries
from lacnf_fast.analysis.replica import Replica
from lacnf_fast.chains.base import Record
from lacnf_fast.errors import InputError
from lacnf_fast.lattice import Lattice


def distances(lattice: Lattice) -> np.ndarray:
    """For t = 0 … T − 1, the index of G̃(0, t) in `slice_pairs`."""
    times = np.arange(lattice.shape[0])
    return np.minimum(times, len(times) - times) if lattice.periodic else times


def slice_pairs(lattice: Lattice, block: Record) -> np.ndarray:
    """[distance, rows, chains]: each sample's G̃(0, t)."""
    extent = lattice.shape[0]
    pairs = within_samples(block["slices"], extent // 2 if lattice.periodic else extent - 1, lattice.periodic)
    pairs *= extent / lattice.sites**2
    return pairs


def zero_momentum(lattice: Lattice, replicas: Sequence[Replica]) -> Estimate:
    """G̃(0, t) at t = 0 … T − 1."""
    return estimate(_in_time(lattice, replicas))[distances(lattice)]


def effective_mass(lattice: Lattice, replicas: Sequence[Replica], correlator: Estimate) -> Estimate:
    """m_p(t) at t = 0 … T − 1, given `zero_momentum`. It is NaN at t = 0, and where noise leaves it undefined."""
    _require_periodic(lattice, "the pole mass")
    index, half = distances(lattice), lattice.shape[0] // 2 + 1
    before, after = (np.roll(index, shift)[:half] for shift in (1, -1))

    def derive(means: np.ndarray) -> tuple[np.ndarray, Linear]:
        mass, by_neighbour, by_centre = (x[:half, None, None] for x in _mass(means[index]))
        return mass.ravel(), lambda pairs: by_neighbour * (pairs[before] + pairs[after]) + by_centre * pairs

    found = estimate(_in_time(lattice, replicas), derive, means=correlator.value[:half])
    return found[index].where(resolved(correlator) & (index > 0))


def summaries(lattice: Lattice, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the mean of `slice_pairs`: m_p L, ξ and G̃(0, T/2), with their gradients [3, len(pairs)]."""
    extent, last, index = lattice.shape[0], lattice.shape[-1], distances(lattice)
    correlator, plateau = pairs[index], index >= 2
    mass, by_neighbour, by_centre = (np.where(plateau, x, 0) * last / plateau.sum() for x in _mass(correlator))

    wave, unit = np.cos(2 * np.pi * np.arange(extent) / extent), (2 * np.sin(np.pi / extent)) ** -2
    lowest = (correlator * wave).sum()
    ratio = correlator.sum() / lowest
    xi = np.sqrt(unit * (ratio - 1))

    by_time = _neighbours(by_neighbour) + by_centre, unit * (1 - ratio * wave) / (2 * xi * lowest)
    gradients = [*(np.bincount(index, slopes) for slopes in by_time), np.arange(len(pairs)) == len(pairs) - 1]
    return np.array([mass.sum(), xi, pairs[-1]]), np.array(gradients)


def resolved(correlator: Estimate) -> np.ndarray:
    """Whether a correlator stands clear enough of its noise to divide by."""
    return np.asarray(correlator.value > 4 * correlator.error)


def green(lattice: Lattice, replicas: Sequence[Replica]) -> Estimate:
    """G(r), indexed by the displacement r. On an open lattice r runs from 1 − L to L − 1, negative ones last."""
    shape = lattice.shape if lattice.periodic else tuple(2 * extent - 1 for extent in lattice.shape)
    space = shape[1:] or (1,)
    found = _from_fields(lattice, replicas, shape, lambda x: np.fft.irfftn(x, space, range(-len(space), 0)))
    return _unfolded(found.reshape((-1, *shape[1:])), shape, range(lattice.ndim), 0)


def momentum_correlators(lattice: Lattice, replicas: Sequence[Replica]) -> Estimate:
    """G̃(p, t), indexed [t, k₁, …] with p = 2πk/L."""
    _require_periodic(lattice, "momentum")
    if lattice.ndim == 1:
        return green(lattice, replicas)
    extent, *space = lattice.shape
    found = _from_fields(lattice, replicas, lattice.shape, lambda mixed: mixed.real / prod(space))
    found = found.reshape((extent // 2 + 1, *space[:-1], -1))[distances(lattice)]
    return _unfolded(found, lattice.shape, range(1, lattice.ndim), -1)


def _from_fields(
    lattice: Lattice, replicas: Sequence[Replica], shape: tuple[int, ...], finish: Callable[[np.ndarray], np.ndarray]
) -> Estimate:
    """The mean of a linear function of the correlator on `shape` as [.., t, k₁, …], with t and the last k halved."""
    shape = shape if len(shape) > 1 else (*shape, 1)

    def measure(block: Record) -> np.ndarray:
        fields = block["fields"].astype(np.float64).reshape(*block["fields"].shape[:3], *lattice.shape[1:] or (1,))
        power = squared(np.fft.rfftn(fields, shape, range(-len(shape), 0)))
        return np.moveaxis(finish(np.fft.ihfft(power, axis=2)).reshape(*power.shape[:2], -1), -1, 0)

    found = estimate(Primaries(replicas, partial(map, measure), prod(shape)))
    return Estimate(found.value / lattice.sites, found.error / lattice.sites, found.tau_int)


def _unfolded(half: Estimate, shape: tuple[int, ...], axes: range, halved: int) -> Estimate:
    """The whole of a function that is even when all `axes` are reversed together, from half of one of them."""
    index = list(np.indices(shape, sparse=True))
    beyond = index[halved] > shape[halved] // 2
    for axis in axes:
        index[axis] = np.where(beyond, -index[axis] % shape[axis], index[axis])
    return half[tuple(index)]


def _in_time(lattice: Lattice, replicas: Sequence[Replica]) -> Primaries:
    return Primaries(replicas, partial(map, partial(slice_pairs, lattice)), lattice.shape[0])


def _neighbours(values: np.ndarray) -> np.ndarray:
    return np.roll(values, 1) + np.roll(values, -1)


def _mass(correlator: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """m_p(t), and its derivatives by G̃(t ± 1) and by G̃(t)."""
    mass = np.arccosh(_neighbours(correlator) / (2 * correlator))
    by_neighbour = 1 / (2 * correlator * np.sinh(mass))
    return mass, by_neighbour, -2 * np.cosh(mass) * by_neighbour


def _require_periodic(lattice: Lattice, what: str) -> None:
    if not lattice.periodic:
        raise InputError(f"{what} is defined on periodic lattices only")
