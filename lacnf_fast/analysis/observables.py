"""The standard observables, from the few sums that a chain records at each step."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from lacnf_fast.analysis import correlators
from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.analysis.gamma import Linear, Primaries, estimate
from lacnf_fast.analysis.replica import MEASURED, Replica
from lacnf_fast.chains.base import Record
from lacnf_fast.lattice import Lattice

AVERAGED = ("abs_m", "phi2", "energy", "chi2", "action_density")
DERIVED = ("binder", "pole_mass_L", "xi", "log_z")
IDENTITIES = ("m", "virial")  # M, and φ ∂S/∂φ per site, whose means are known exactly
RECORDED = ("accepted", "log_w")
RESERVED = (*AVERAGED, *DERIVED, *RECORDED)  # users cannot give these names to their own observables

type Weigh = Callable[[Record], np.ndarray] | None


def series_names(record: Collection[str]) -> list[str]:
    """The series that a record with these columns has."""
    own = [name.removeprefix(MEASURED) for name in record if name.startswith(MEASURED)]
    return list(dict.fromkeys([*AVERAGED, *IDENTITIES, *(name for name in RECORDED if name in record), *own]))


def series(lattice: Lattice, name: str, record: Record) -> np.ndarray:
    """One quantity at every step: [steps, chains, ...]."""
    if MEASURED + name in record:
        return record[MEASURED + name]
    return record[name] if name in RECORDED else _per_step(lattice, record)[name]


def _per_step(lattice: Lattice, record: Record) -> dict[str, np.ndarray]:
    """Without BLAS, whose rounding depends on where in a block a step lies."""
    phi2, phi4, links = (record["sums"][..., i] / lattice.sites for i in range(3))
    quadratic, quartic, hopping = lattice.coefficients
    m = np.einsum("...t->...", record["slices"]).astype(np.float64) / lattice.sites
    action = quadratic * phi2 + quartic * phi4 + hopping * links
    return {
        "abs_m": np.abs(m),
        "phi2": phi2,
        "energy": links / lattice.ndim,
        "chi2": lattice.sites * m * m,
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
        rows = [np.array([*values.values(), values["chi2"] ** 2])]
        rows += [np.moveaxis(correlators.power(lattice, block["slices"]), -1, 0)] if spectral else []
        return np.moveaxis(np.concatenate(rows), 0, -1)  # each primary is contiguous, which spares strided writes

    def derive(means: np.ndarray) -> tuple[np.ndarray, Linear]:
        values, jacobian = np.zeros(quartic + 1 + len(spectral)), np.zeros((quartic + 1 + len(spectral), len(means)))
        values[:quartic], jacobian[:quartic, :quartic] = means[:quartic], np.eye(quartic)
        ratio = means[quartic] / (3 * means[chi2] ** 2)
        values[quartic] = 1 - ratio
        jacobian[quartic, [chi2, quartic]] = 2 * ratio / means[chi2], -ratio / means[quartic]
        if spectral:
            rest = slice(quartic + 1, None)
            values[rest], jacobian[rest, rest] = correlators.summaries(lattice, means[rest])
        return values, lambda delta: np.moveaxis(np.tensordot(jacobian, delta, (1, -1)), 0, -1)

    found = estimate(Primaries(replicas, partial(map, measure), extent, weigh), derive)
    estimates = {name: found[i] for i, name in enumerate([*plain, "binder", *spectral])}
    if spectral and not correlators.resolved(estimates.pop("weakest")):
        estimates["pole_mass_L"] = Estimate(np.nan, np.nan)
    return estimates


def measured(replicas: Sequence[Replica], weigh: Weigh = None) -> dict[str, Estimate]:
    """The users' own observables that every replica recorded."""

    def average(column: str, shape: tuple[int, ...]) -> Estimate:
        def flat(block: Record) -> np.ndarray:
            return block[column].reshape(*block[column].shape[:2], -1)

        return estimate(Primaries(replicas, partial(map, flat), int(np.prod(shape)), weigh)).reshape(shape)

    return {
        name.removeprefix(MEASURED): average(name, values.shape[2:])
        for name, values in replicas[0].record.items()
        if name.startswith(MEASURED) and all(name in replica.record for replica in replicas)
    }


def log_z(replicas: Sequence[Replica], log_mean_weight: float, weigh: Weigh = None) -> Estimate:
    """The log of the proposals' mean weight. With `weigh`, plus the log of its mean over the chain, which is 0."""

    def measure(block: Record) -> np.ndarray:
        weights = np.exp(block["log_w"] - log_mean_weight)
        return (weights + weigh(block) if weigh else weights)[..., None]

    spread = estimate(Primaries(replicas, partial(map, measure)))[0]
    return Estimate(log_mean_weight, spread.error, spread.tau_int)


def derived(primaries: Primaries, function: Callable[[np.ndarray], np.ndarray]) -> Estimate:
    """Any smooth function of the primaries' means, linearized by central differences well within the errors."""
    errors, shape = estimate(primaries).error, ()

    def derive(means: np.ndarray) -> tuple[np.ndarray, Linear]:
        nonlocal shape
        values, steps = function(means), np.where(errors > 0, errors / 100, 1e-8) + 1e-10 * np.abs(means)
        shape = values.shape
        slopes = [
            (function(means + step) - function(means - step)).ravel() / (2 * step.sum()) for step in np.diag(steps)
        ]
        return values.ravel(), lambda delta: np.tensordot(delta, np.array(slopes), 1)

    found = estimate(primaries, derive)
    return found.reshape(shape)


def reported(estimates: dict[str, Estimate]) -> dict[str, Estimate]:
    return {name: found for name, found in estimates.items() if name not in IDENTITIES}
