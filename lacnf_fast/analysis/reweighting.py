"""Observables at nearby couplings, from the samples of one run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lacnf_fast.analysis import health, observables
from lacnf_fast.analysis.acceptance import Weights
from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.analysis.replica import Replica
from lacnf_fast.chains.base import Record
from lacnf_fast.errors import InputError, one_of
from lacnf_fast.lattice import Lattice

MIN_OVERLAP = 0.25  # the weights' ESS; the action's two distributions are then 1.2 standard deviations apart
MIN_INDEPENDENT = 100


class OverlapError(InputError):
    """The couplings are too far from the run's own."""


def with_couplings(lattice: Lattice, **couplings: float) -> Lattice:
    """The same geometry and convention, with some couplings changed."""
    for name in couplings:
        one_of(f"a coupling in the {lattice.convention} convention", name, list(lattice.couplings))
    make: Any = {"standard": Lattice, "hopping": Lattice.hopping, "halved": Lattice.halved}[lattice.convention]
    return make(lattice.shape, **lattice.couplings | couplings, boundary=lattice.boundary)


def reweight(
    lattice: Lattice, replicas: Sequence[Replica], target: Lattice, log_z: float | None
) -> dict[str, Estimate]:
    """The observables of `target`. In one convention, both actions are linear in the recorded sums."""
    change = np.subtract(lattice.coefficients, target.coefficients)

    def log_w(block: Record) -> np.ndarray:
        return sum(
            (slope * block["sums"][..., i] for i, slope in enumerate(change) if slope),
            np.zeros(block["sums"].shape[:2]),
        )

    def weigh(block: Record) -> np.ndarray:
        return np.exp(log_w(block) - weights.log_mean)

    def refuse(finding: str) -> OverlapError:
        return OverlapError(f"{target} is beyond this run's overlap: {finding}; run nearer to it")

    weights = Weights.of(replicas, log_w)
    if weights.ess < MIN_OVERLAP:
        raise refuse(f"reweighting keeps {weights.ess:.1%} of the samples, and {MIN_OVERLAP:.0%} are needed")
    estimates = observables.standard(target, replicas, weigh)
    independent = weights.n * weights.ess / (2 * max(estimates[name].tau_int for name in observables.AVERAGED))
    if not independent >= MIN_INDEPENDENT:
        raise refuse(f"reweighting keeps {independent:.0f} independent samples, and {MIN_INDEPENDENT} are needed")
    if not all(check.passed for check in health.identities(target, estimates, independent / 4, "external")):
        raise refuse(f"<phi dS/dphi> = {estimates['virial']} there, and should be 1")
    if log_z is not None:
        spread = observables.log_z(replicas, log_z, weigh)
        estimates["log_z"] = Estimate(log_z + weights.log_mean, spread.error, spread.tau_int)
    return observables.reported(estimates) | observables.measured(replicas, weigh)
