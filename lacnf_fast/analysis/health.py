"""Checks that a chain can be trusted. A stuck chain has no variance and τ = ½, so its error bars cannot tell."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from lacnf_fast.analysis.acceptance import Rejections, Weights
from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.analysis.observables import AVERAGED, series
from lacnf_fast.analysis.replica import Replica
from lacnf_fast.lattice import Lattice

MIN_SAMPLES = 50
MIN_TAUS = 50
MANY_CHAINS = 16  # the scatter of this many independent chains gives an error, however slow each is
PROBE_NOISE = 2.0  # a ratio of variances that a few hundred cluster samples can reach by chance
MAX_MISSED_VARIANCE = 25.0  # up to here errors are widened; beyond, the estimate of that factor is itself unsafe
ROUNDING = 2e-6  # of the terms of an identity, for fields and sums in fp32

BETTER_MODEL = "use a model trained for this lattice, or the cluster method"
UNDEFINED = {
    "pole_mass_L": "noise leaves m_p(t) without a value at some t from 2 to T - 2",
    "xi": "within the noise, the correlator is no larger at zero momentum than at the lowest one",
}
CURES = {"flow": BETTER_MODEL, "external": "check the couplings and their convention, and drop unthermalized fields"}


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str  # what was found, and after a failure the cure


def checks(
    lattice: Lattice,
    replicas: Sequence[Replica],
    estimates: dict[str, Estimate],
    rejections: Rejections | None,
    proposals: Weights | None,
    missed: float,
) -> list[Check]:
    """Every check that applies. Causes come before their symptoms, so the first failure is the one to report."""
    n, chains = sum(r.steps * r.chains for r in replicas), sum(r.chains for r in replicas)
    found = [size(n, max(r.steps for r in replicas))]
    if rejections:
        found.append(movement(n, rejections, flow=proposals is not None))
    if proposals:
        found += [weights(proposals), coverage(missed)]
    found.append(variation(estimates))
    if not proposals:
        found.append(length(n, chains, estimates))
    # An error is itself estimated from the chains, or from about one window of 8 τ each, whichever are more.
    slowest = np.nan_to_num([estimates[name].tau_int for name in AVERAGED], nan=n).max()
    return [*found, *identities(lattice, estimates, max(1, chains - 1, n / 8 / slowest), replicas[0].info["method"])]


def notes(
    replicas: Sequence[Replica], estimates: dict[str, Estimate], proposals: Weights | None, missed: float
) -> list[str]:
    found = [
        f"{name} is undefined: {UNDEFINED.get(name, 'some of its values are not finite')}"
        for name, estimate in estimates.items()
        if np.isnan(estimate.value).any()
    ]
    steps = max(replica.steps for replica in replicas)
    if estimates and steps < 20 * max(estimates[name].tau_int for name in AVERAGED):
        found.append(f"chains of {steps} steps give only a lower bound on tau_int; the errors count their scatter")
    if estimates and missed > 1:
        found.append(f"errors are widened {sqrt(missed):.1f} times, for fields that the model proposes too rarely")
    if proposals and proposals.vanishing:
        found.append(f"{proposals.vanishing} proposals were not finite, and were rejected")
    return found


def _check(name: str, passed: object, finding: str, fault: str, cure: str) -> Check:
    return Check(name, bool(passed), finding if passed else f"{fault}: {finding}; {cure}")


def fewest_effective(n: int) -> float:
    """How many equal samples n weighted ones must be worth.

    Fewer than about √n means that the largest weight grows like n^¾ or faster. Past that Pareto index, means of weights
    converge too slowly for their measured spread to mean anything.
    """
    return max(5.0, 0.2 * sqrt(n))


def movement(n: int, rejections: Rejections, flow: bool) -> Check:
    needed = fewest_effective(n)
    finding = (
        f"{n} steps, with up to {rejections.longest} rejections in a row, are worth {rejections.states:.0f} states, "
        f"and {needed:.0f} are needed"
    )
    cure = BETTER_MODEL if flow else "use the cluster method"
    return _check("movement", rejections.states >= needed, finding, "the chain is stuck", cure)


def weights(found: Weights) -> Check:
    worth, needed = found.n * found.ess, fewest_effective(found.n)
    finding = f"{found.n} proposals are worth {worth:.0f} of equal weight, and {needed:.0f} are needed"
    return _check("weights", worth >= needed, finding, "a few weights dominate", BETTER_MODEL)


def missed_variance(
    lattice: Lattice, replicas: Sequence[Replica], estimates: dict[str, Estimate], proposals: Weights
) -> float:
    """The factor by which a flow chain's squared errors fall short, judged from cluster samples; 1 if they do not.

    A chain cannot see what its model hardly proposes. But the variance of a mean is ⟨r δ²⟩/n over p, which samples of
    p itself estimate, where r counts the steps that repeat a state. If a share f of p weighs more than f·n, the chain
    is not expected to get there at all, and the squared bias f² δ² is what r = f·n would add.
    """
    probes = [replica.probe for replica in replicas if replica.probe]
    if not probes:
        return 1.0
    probe = {name: np.concatenate([each[name] for each in probes]) for name in probes[0]}
    with np.errstate(all="ignore"):
        weights = np.exp(np.nan_to_num(probe["log_w"].ravel() - proposals.log_mean, nan=np.inf))
        share = (1 + np.argsort(np.argsort(-weights))) / len(weights)
        repeats = _repeats(np.clip(weights, 1, 2 * proposals.n), replicas[0].resampled)
        repeats = np.minimum(repeats, np.maximum(1, 2 * share * proposals.n - 1))
        deviations = [
            (series(lattice, name, probe).ravel() - estimates[name].value) / estimates[name].error for name in AVERAGED
        ]
        factor = float((np.square(deviations) * repeats).mean(1).max()) / proposals.n
    return 1.0 if factor <= PROBE_NOISE else factor


def _repeats(held: np.ndarray, resampled: bool) -> np.ndarray:
    """⟨k²⟩/⟨k⟩ for a state that is held k steps, with ⟨k⟩ = w/Z: k is geometric, or that mean rounded up or down."""
    return held + held % 1 * (1 - held % 1) / held if resampled else 2 * held - 1


def coverage(missed: float) -> Check:
    finding = "cluster samples show no variance that the chain has missed"
    if missed != 1:
        finding = f"cluster samples show {missed:.3g} times the variance that the chain has seen"
    fault = "the model hardly proposes part of the distribution"
    return _check("coverage", missed <= MAX_MISSED_VARIANCE, finding, fault, BETTER_MODEL)


def size(n: int, steps: int) -> Check:
    finding = f"{n} samples in chains of length {steps}, and {MIN_SAMPLES} in chains of length 2 are needed"
    return _check("size", n >= MIN_SAMPLES and steps >= 2, finding, "the chain is too short", "take more steps")


def variation(estimates: dict[str, Estimate]) -> Check:
    varies = all(estimates[name].error > 1e-12 * abs(estimates[name].value) for name in ("phi2", "energy"))
    finding = "the fields vary" if varies else "phi2 or the energy is constant or not finite"
    return _check("variation", varies, finding, "the chain is stuck", "use another method")


def length(n: int, chains: int, estimates: dict[str, Estimate]) -> Check:
    """For chains that move in small steps. A flow's state is renewed by every acceptance, which `movement` counts."""
    tau, name = max((estimates[name].tau_int, name) for name in AVERAGED)
    finding = f"{n} samples of {chains} chain{'s' * (chains > 1)} span {n / tau:.0f} times tau_int({name}) = {tau:.3g}"
    passed = chains >= MANY_CHAINS or n >= MIN_TAUS * tau
    cure = f"take well over {MIN_TAUS * tau:.0f} steps"
    return _check("length", passed, finding, "the chain is too short for its autocorrelation time", cure)


def identities(lattice: Lattice, estimates: dict[str, Estimate], freedom: float, method: str) -> Iterator[Check]:
    """⟨M⟩ = 0 and ⟨φ ∂S/∂φ⟩ = 1, given errors with `freedom` degrees of freedom."""
    limit = 4.5 * (1 + 10 / freedom)  # wider than Student's t at 10⁻⁵, which leaves room for skewness
    quadratic, _, hopping = lattice.coefficients
    terms = 1 + 4 * (abs(quadratic) + lattice.ndim * abs(hopping)) * estimates["phi2"].value
    exact = {"m": ("<M>", 0, 0.0), "virial": ("<phi dS/dphi>", 1, ROUNDING * terms)}
    if method == "external":
        del exact["m"]  # other programs need not flip the sign, and no standard observable depends on it
    cure = CURES.get(method, "take more steps, or use another method")
    for name, (label, value, rounding) in exact.items():
        pull = abs(estimates[name].value - value) / np.hypot(estimates[name].error, rounding or 1e-30)
        finding = f"{label} = {estimates[name]} is {pull:.3g} errors from its exact value {value}"
        yield _check(name, pull <= limit, finding, "the samples do not follow the action", cure)
