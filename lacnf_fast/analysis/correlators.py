"""Two-point functions, and the masses and lengths that follow from them. No mean is subtracted, since ⟨φ⟩ = 0."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.analysis.gamma import Linear, Primaries, estimate
from lacnf_fast.analysis.replica import Replica
from lacnf_fast.chains.base import Record
from lacnf_fast.errors import InputError
from lacnf_fast.lattice import Lattice


def power(lattice: Lattice, slices: np.ndarray) -> np.ndarray:
    """Slice sums [..., T] → |φ̃(ω, 0)|²/N at ω = 0 … π. Zeros after an open lattice keep it from wrapping around."""
    modes = np.fft.rfft(slices, _period(lattice))  # not a matrix product, whose rounding depends on BLAS's threads
    return (modes.real**2 + modes.imag**2) / lattice.sites


def zero_momentum(lattice: Lattice, replicas: Sequence[Replica]) -> Estimate:
    """G̃(0, t) at t = 0 … T − 1."""
    in_time = partial(time_correlator, lattice)
    return estimate(_spectrum(lattice, replicas), lambda means: (in_time(means), in_time))


def effective_mass(lattice: Lattice, replicas: Sequence[Replica]) -> Estimate:
    """m_p(t) at t = 0 … T − 1. It is NaN at t = 0, and where noise leaves it undefined."""
    _require_periodic(lattice, "the pole mass")

    def derive(means: np.ndarray) -> tuple[np.ndarray, Linear]:
        mass, by_neighbour, by_centre = _mass(time_correlator(lattice, means))

        def linear(delta: np.ndarray) -> np.ndarray:
            change = time_correlator(lattice, delta)
            return by_neighbour * _neighbours(change) + by_centre * change

        return mass, linear

    found = estimate(_spectrum(lattice, replicas), derive)
    keep = np.where(resolved(zero_momentum(lattice, replicas)) & (np.arange(len(found)) > 0), 1, np.nan)
    return Estimate(found.value * keep, found.error * keep, found.tau_int * keep)


def summaries(lattice: Lattice, spectrum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the mean of `power`: m_p L, ξ and G̃(0, T/2), with their gradients [3, len(spectrum)]."""
    extent, last = lattice.shape[0], lattice.shape[-1]
    correlator = time_correlator(lattice, spectrum)
    mass, by_neighbour, by_centre = _mass(correlator)
    plateau = (np.arange(extent) >= 2) & (np.arange(extent) <= extent - 2)
    by_time = np.zeros((2, extent))
    by_time[0] = _neighbours(np.where(plateau, by_neighbour, 0)) + np.where(plateau, by_centre, 0)
    by_time[0] *= last / plateau.sum()
    by_time[1, extent // 2] = 1
    # The transpose of `time_correlator`: every frequency but 0 and π stands for two.
    twice = np.where(2 * np.arange(len(spectrum)) % extent == 0, 1, 2)
    by_mass, by_middle = np.fft.rfft(by_time).real * twice / lattice.sites

    ratio, unit = spectrum[0] / spectrum[1], (2 * np.sin(np.pi / extent)) ** -2
    xi = np.sqrt(unit * (ratio - 1))
    by_xi = np.zeros(len(spectrum))
    by_xi[:2] = unit * ratio / (2 * xi) / spectrum[:2] * (1, -1)
    return np.array([last * mass[plateau].mean(), xi, correlator[extent // 2]]), np.array([by_mass, by_xi, by_middle])


def resolved(correlator: Estimate) -> np.ndarray:
    """Whether a correlator stands clear enough of its noise to divide by."""
    return np.asarray(correlator.value > 4 * correlator.error)


def green(lattice: Lattice, replicas: Sequence[Replica]) -> Estimate:
    """G(r), indexed by the displacement r. On an open lattice r runs from 1 − L to L − 1, negative ones last."""
    shape = lattice.shape if lattice.periodic else tuple(2 * extent - 1 for extent in lattice.shape)
    return _from_fields(lattice, replicas, shape, lattice.ndim)


def momentum_correlators(lattice: Lattice, replicas: Sequence[Replica]) -> Estimate:
    """G̃(p, t), indexed [t, k₁, …] with p = 2πk/L."""
    _require_periodic(lattice, "momentum")
    return _from_fields(lattice, replicas, lattice.shape, 1)


def _from_fields(lattice: Lattice, replicas: Sequence[Replica], shape: tuple[int, ...], in_space: int) -> Estimate:
    """The power spectrum on `shape`, with its first `in_space` axes transformed back."""
    axes = tuple(range(2, 2 + lattice.ndim))
    norm = lattice.sites * int(np.prod(shape[in_space:]))

    def measure(block: Record) -> np.ndarray:
        modes = np.fft.fftn(block["fields"].astype(np.float64), shape, axes)
        pairs = np.fft.ifftn(modes.real**2 + modes.imag**2, axes=axes[:in_space]).real
        return pairs.reshape(*pairs.shape[:2], -1) / norm

    return estimate(Primaries(replicas, partial(map, measure), int(np.prod(shape)))).reshape(shape)


def _spectrum(lattice: Lattice, replicas: Sequence[Replica]) -> Primaries:
    return Primaries(replicas, lambda blocks: (power(lattice, block["slices"]) for block in blocks), _period(lattice))


def _period(lattice: Lattice) -> int:
    return lattice.shape[0] * (1 if lattice.periodic else 2)


def time_correlator(lattice: Lattice, spectrum: np.ndarray) -> np.ndarray:
    """`power` [..., ω] → G̃(0, t) [..., T]"""
    extent = lattice.shape[0]
    return np.fft.irfft(spectrum, _period(lattice))[..., :extent] * (extent / lattice.sites)


def _neighbours(values: np.ndarray) -> np.ndarray:
    return np.roll(values, 1, -1) + np.roll(values, -1, -1)


def _mass(correlator: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """m_p(t), and its derivatives by G̃(t ± 1) and by G̃(t)."""
    mass = np.arccosh(_neighbours(correlator) / (2 * correlator))
    by_neighbour = 1 / (2 * correlator * np.sinh(mass))
    return mass, by_neighbour, -2 * np.cosh(mass) * by_neighbour


def _require_periodic(lattice: Lattice, what: str) -> None:
    if not lattice.periodic:
        raise InputError(f"{what} is defined on periodic lattices only")
