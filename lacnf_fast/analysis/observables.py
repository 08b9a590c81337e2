"""The standard observables, from the few sums that a chain records at each step."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import prod

import numpy as np

from lacnf_fast.analysis import correlators
from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.analysis.gamma import estimate
from lacnf_fast.analysis.primaries import Linear, Primaries, Weigh, combined
from lacnf_fast.analysis.replica import MEASURED, Replica
from lacnf_fast.chains.base import Record
from lacnf_fast.lattice import Lattice

AVERAGED = ("abs_m", "phi2", "energy", "chi2", "action_density")
DERIVED = ("binder", "pole_mass_L", "xi", "log_z")
IDENTITIES = ("m", "virial")  # M, and φ ∂S/∂φ per site, whose means are known exactly
RECORDED = ("accepted", "log_w")
RESERVED = (*AVERAGED, *DERIVED, *RECORDED)  # users cannot give these names to their own observables


def series_names(record: Collection[str]) -> list[str]:
    """The series that a record with these columns has."""
    own = [name.removeprefix(MEASURED) for name in record if name.startswith(MEASURED)]
    return list(dict.fromkeys([*AVERAGED, *IDENTITIES, *(name for name in RECORDED if name in record), *own]))


def series(lattice: Lattice, name: str, record: Record) -> np.ndarray:
    """One quantity at every step: [steps, chains, ...]."""
    return several(lattice, [name], record)[0]


def several(lattice: Lattice, names: Sequence[str], record: Record) -> list[np.ndarray]:
    known = record if set(names) <= set(RECORDED) else record | _per_step(lattice, record)
    return [record[MEASURED + name] if MEASURED + name in record else known[name] for name in names]


def _per_step(lattice: Lattice, record: Record) -> dict[str, np.ndarray]:
    """Without BLAS, whose rounding depends on where in a block a step lies."""
    sites, (quadratic, quartic, hopping) = lattice.sites, lattice.coefficients
    phi2, phi4, links = np.multiply(np.moveaxis(record["sums"], -1, 0), 1 / sites, order="C")
    m = np.multiply(np.einsum("...t->...", record["slices"]), 1 / sites, dtype=np.float64)
    action = quadratic * phi2 + quartic * phi4 + hopping * links
    return {
        "abs_m": np.abs(m),
        "phi2": phi2,
        "energy": links * (1 / lattice.ndim),
        "chi2": sites * m * m,
        "action_density": action,
        "m": m,
        "virial": 2 * (action + quartic * phi4),
    }


def standard(lattice: Lattice, replicas: Sequence[Replica], weigh: Weigh = None) -> dict[str, Estimate]:
    """The observables that this geometry defines, less log Z, and the identities."""
    plain = [*AVERAGED, *IDENTITIES]
    extent, chi2, quartic = lattice.shape[0], plain.index("chi2"), len(plain)
    spectral = ["pole_mass_L", "xi", "weakest"] if lattice.periodic and extent >= 4 else []

    def measure(block: Record) -> np.ndarray:
        values = _per_step(lattice, block)
        pairs = correlators.slice_pairs(lattice, block) if spectral else ()
        return np.array([*values.values(), values["chi2"] ** 2, *pairs])

    def derive(means: np.ndarray) -> tuple[np.ndarray, Linear]:
        ratio, pairs = means[quartic] / (3 * means[chi2] ** 2), slice(quartic + 1, None)
        found, slopes = correlators.summaries(lattice, means[pairs]) if spectral else ((), np.zeros((0, 0)))

        def linear(x: np.ndarray) -> np.ndarray:
            binder = 2 * ratio / means[chi2] * x[chi2] - ratio / means[quartic] * x[quartic]
            return np.concatenate([x[:quartic], binder[None], combined(slopes, x[pairs])])

        return np.array([*means[:quartic], 1 - ratio, *found]), linear

    found = estimate(Primaries(replicas, partial(map, measure), extent), derive, weigh)
    estimates = {name: found[i] for i, name in enumerate([*plain, "binder", *spectral])}
    if spectral and not correlators.resolved(estimates.pop("weakest")):
        estimates["pole_mass_L"] = Estimate(np.nan, np.nan)
    return estimates


def measured(replicas: Sequence[Replica], weigh: Weigh = None) -> dict[str, Estimate]:
    """The users' own observables that every replica recorded."""

    def average(column: str, shape: tuple[int, ...]) -> Estimate:
        def flat(block: Record) -> np.ndarray:
            return np.moveaxis(block[column].reshape(*block[column].shape[:2], -1), -1, 0)

        return estimate(Primaries(replicas, partial(map, flat), prod(shape)), weigh=weigh).reshape(shape)

    return {
        name.removeprefix(MEASURED): average(name, values.shape[2:])
        for name, values in replicas[0].record.items()
        if name.startswith(MEASURED) and all(name in replica.record for replica in replicas)
    }


def log_z(replicas: Sequence[Replica], log_mean_weight: float, weigh: Weigh = None) -> Estimate:
    """The log of the proposals' mean weight. With `weigh`, plus the log of its mean over the chain, which is 0."""

    def measure(block: Record) -> np.ndarray:
        weights = np.exp(block["log_w"] - log_mean_weight)
        return (weights + weigh(block) if weigh else weights)[None]

    spread = estimate(Primaries(replicas, partial(map, measure)))[0]
    return Estimate(log_mean_weight, spread.error, spread.tau_int)


def derived(primaries: Primaries, function: Callable[[np.ndarray], np.ndarray]) -> Estimate:
    """Any smooth function of the primaries' means, linearized by central differences well within the errors."""
    plain = estimate(primaries)
    errors, shape = plain.error, ()

    def derive(means: np.ndarray) -> tuple[np.ndarray, Linear]:
        nonlocal shape
        values, steps = function(means), np.where(errors > 0, errors / 100, 1e-8) + 1e-10 * np.abs(means)
        shape = values.shape
        slopes = [
            (function(means + step) - function(means - step)).ravel() / (2 * step.sum()) for step in np.diag(steps)
        ]
        return values.ravel(), partial(combined, np.transpose(slopes))

    found = estimate(primaries, derive, means=plain.value)
    return found.reshape(shape)


def reported(estimates: dict[str, Estimate]) -> dict[str, Estimate]:
    return {name: found for name, found in estimates.items() if name not in IDENTITIES}
