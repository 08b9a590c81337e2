"""A finished run, and all that can be read from it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from hashlib import sha256
from importlib import import_module
from operator import itemgetter
from typing import Any

import numpy as np

from lacnf_fast.analysis import correlators, gamma, health, observables, reweighting
from lacnf_fast.analysis.acceptance import Rejections, Weights, tau_acc_error
from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.analysis.fluctuations import Fluctuations
from lacnf_fast.analysis.measure import Function, Measure, record_of
from lacnf_fast.analysis.replica import Replica, check_independent
from lacnf_fast.analysis.series import Series, by_chain
from lacnf_fast.errors import InputError, UnsoundChainError, whole_number
from lacnf_fast.lattice import Lattice


class Run:
    """Independent Markov chains on one lattice. Everything is in the lattice's convention, and computed on demand.

    Series, fields, acceptance, ESS and τ_acc are always readable. Every estimate raises `UnsoundChainError` if one
    of the health `checks` fails.
    """

    def __init__(self, lattice: Lattice, replicas: Sequence[Replica]) -> None:
        self.lattice, self.replicas = lattice, tuple(replicas)
        self.info = self.replicas[0].info
        self.method: str = self.info["method"]
        self.resampled = self.replicas[0].resampled
        self.model: str | None = self.info.get("model")
        self.backend: str | None = self.info.get("backend")
        self.seed: int | None = self.info.get("seed")
        self.n = sum(replica.chains * replica.steps for replica in replicas)
        # The ranks of one job run side by side, and separate jobs one after another.
        self.seconds = sum(r.info.get("seconds", 0) / r.info.get("ranks", 1) for r in replicas) or None
        self.series = Series(lattice, self.replicas)
        self.chains = self.series.chains

    @classmethod
    def from_fields(cls, lattice: Lattice, fields: Any, source: str = "fields") -> Run:
        """One chain that another program made: an array or tensor [n, *shape] of any float type, in order."""
        record = record_of(lattice := Lattice.of(lattice), fields, source)
        info = {"method": "external", "source": source, "digest": sha256(record["sums"][:16].data).hexdigest()}
        return cls(lattice, [Replica(record, info)])

    @classmethod
    def combine(cls, runs: Iterable[Run]) -> Run:
        """Runs of one lattice and method as replicas. They may differ in length, but not share a seed."""
        if not (runs := list(runs)):
            raise InputError("there are no runs to combine")
        for run in runs[1:]:
            if run.lattice != runs[0].lattice:
                raise InputError(f"runs on different lattices are no replicas: {runs[0].lattice}, and {run.lattice}")
            if run.method != runs[0].method:
                raise InputError(f"runs by different methods are no replicas: {runs[0].method}, and {run.method}")
            if run.resampled != runs[0].resampled:
                raise InputError("a resampled run and a Metropolis-Hastings run are no replicas")
        check_independent(replicas := [replica for run in runs for replica in run.replicas])
        return cls(runs[0].lattice, replicas)

    @property
    def fields(self) -> np.ndarray | None:
        """[chains, steps, *shape], if they were kept."""
        if not self._recorded("fields"):
            return None
        if len(self.replicas) == 1:
            return self.replicas[0].record["fields"].swapaxes(0, 1)
        return by_chain(self.replicas, itemgetter("fields"))

    @cached_property
    def acceptance(self) -> float | None:
        """For a resampled run, the share of steps that move to a new state."""
        if not self._recorded("accepted"):
            return None
        return sum(float(b["accepted"].sum(dtype=float)) for r in self.replicas for b in r.blocks()) / self.n

    @property
    def ess(self) -> float | None:
        """The proposals' effective sample size, as a fraction."""
        return self._weights.ess if self._weights else None

    @property
    def tau_acc(self) -> float | None:
        return self._rejections.tau if self._rejections else None

    @cached_property
    def tau_acc_error(self) -> float | None:
        return tau_acc_error(self.replicas) if self._rejections else None

    def rho_acc(self) -> np.ndarray | None:
        """ρ_acc(τ), from τ = 0 to the longest run of rejections."""
        return self._rejections.rho if self._rejections else None

    def autocorrelation(self, name: str, lags: int | None = None) -> np.ndarray:
        """ρ(τ) of a series, from τ = 0 to `lags`; by default, to 10 τ_int and at least 20."""
        primaries = self.series.primaries([name])
        if lags is None:
            lags = int(np.fmax(20, 10 * gamma.estimate(primaries)[0].tau_int))
        longest = self.series.steps
        return Fluctuations.of(primaries, min(whole_number("lags", lags), longest)).rho[0, :longest]

    @cached_property
    def checks(self) -> list[health.Check]:
        return health.checks(
            self.lattice, self.replicas, self._widened(self._estimates), self._rejections, self._weights, self._missed
        )

    @property
    def sound(self) -> bool:
        return all(check.passed for check in self.checks)

    def require_sound(self) -> None:
        for check in self.checks:
            if not check.passed:
                raise UnsoundChainError(f"no estimates, since {check.detail}")

    @property
    def notes(self) -> list[str]:
        """Why something is undefined, and what else a reader should know."""
        return health.notes(self.replicas, self.observables if self.sound else {}, self._weights, self._missed)

    @cached_property
    def observables(self) -> dict[str, Estimate]:
        self.require_sound()
        found = observables.reported(self._estimates)
        if self._weights:
            found["log_z"] = observables.log_z(self.replicas, self._weights.log_mean)
        return self._widened(found | observables.measured(self.replicas))

    def correlator(self) -> Estimate:
        """G̃(0, t) at t = 0 … T − 1."""
        return self._correlator.widened(self._missed)

    def effective_mass(self) -> Estimate:
        """m_p(t) at t = 0 … T − 1; NaN at t = 0 and where noise leaves it undefined."""
        return correlators.effective_mass(self.lattice, self.replicas, self._correlator).widened(self._missed)

    def green(self) -> Estimate:
        """G(r), indexed by the displacement r. Needs the fields."""
        return correlators.green(self.lattice, self._trusted(fields=True)).widened(self._missed)

    def momentum_correlators(self) -> Estimate:
        """G̃(p, t), indexed [t, k₁, …] with p = 2πk/L. Needs the fields."""
        return correlators.momentum_correlators(self.lattice, self._trusted(fields=True)).widened(self._missed)

    def measure(self, function: Function) -> Estimate:
        """The mean of a function from a tensor of the kept fields [n, *shape] to an array [n, ...]."""
        measure = Measure({"measure": function})
        found = observables.measured([measure.replica(replica) for replica in self._trusted(fields=True)])
        if list(found) != ["measure"]:
            raise InputError("the function must give one array, not a dict")
        return found["measure"].widened(self._missed)

    def derive(self, function: Callable[[dict[str, float]], Any]) -> Estimate:
        """A function of the series' means, as in `run.derive(lambda mean: mean["chi2"] / mean["phi2"])`."""
        self.require_sound()
        names = [name for name in self.series.scalars() if name not in observables.RECORDED]

        def of_means(means: np.ndarray) -> np.ndarray:
            return np.asarray(function(dict(zip(names, means, strict=True))), float)

        return observables.derived(self.series.primaries(names), of_means).widened(self._missed)

    def reweight(self, **couplings: float) -> dict[str, Estimate]:
        """The observables at nearby couplings, as in `run.reweight(lam=5.05)`."""
        target = reweighting.with_couplings(self.lattice, **couplings)
        log_z = self._weights.log_mean if self._weights else None
        return self._widened(reweighting.reweight(self.lattice, self._trusted(), target, log_z))

    def as_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        plain = "method resampled model backend seed n chains seconds acceptance ess tau_acc"
        estimates = self.observables if self.sound else None
        return {
            "lattice": self.lattice.as_dict(),
            "convention": self.lattice.convention,
            "couplings": self.lattice.couplings,
            **{name: getattr(self, name) for name in plain.split()},
            **{name: self.info.get(name) for name in ("precision", "symmetrize", "parameters")},
            "tau_acc_error": self.tau_acc_error,
            "nonfinite": self._weights.vanishing if self._weights else None,
            "independent_per_second": self.independent_per_second if self.sound else None,
            "observables": estimates and {name: found.as_dict() for name, found in estimates.items()},
            "sound": self.sound,
            "checks": [asdict(check) for check in self.checks],
            "notes": self.notes,
        }

    @property
    def independent_per_second(self) -> float | None:
        """n / (2 τ_int(χ₂) · seconds)"""
        return self.seconds and self.n / (2 * self.observables["chi2"].tau_int * self.seconds)

    def plot(self, *args: Any, **kwargs: Any) -> Any:
        """Matplotlib figures; see `lacnf_fast.report.figures.plot`."""
        return import_module("lacnf_fast.report.figures").plot(self, *args, **kwargs)

    def to_pyerrors(self) -> Any:
        return import_module("lacnf_fast.analysis.export").to_pyerrors(self)

    def to_arviz(self) -> Any:
        return import_module("lacnf_fast.analysis.export").to_arviz(self)

    def __repr__(self) -> str:
        return f"<Run of {self.n} {self.method} steps on {self.lattice}>"

    def _repr_html_(self) -> str:
        return import_module("lacnf_fast.report.table").html(self)

    @cached_property
    def _estimates(self) -> dict[str, Estimate]:
        return observables.standard(self.lattice, self.replicas)

    @cached_property
    def _correlator(self) -> Estimate:
        return correlators.zero_momentum(self.lattice, self._trusted())

    @cached_property
    def _weights(self) -> Weights | None:
        return Weights.of(self.replicas, itemgetter("log_w")) if self._recorded("log_w") else None

    @cached_property
    def _rejections(self) -> Rejections | None:
        return Rejections.of(self.replicas) if self.method in ("flow", "hmc") else None

    @cached_property
    def _missed(self) -> float:
        return (
            health.missed_variance(self.lattice, self.replicas, self._estimates, self._weights) if self._weights else 1
        )

    def _widened(self, estimates: dict[str, Estimate]) -> dict[str, Estimate]:
        return {name: found.widened(self._missed) for name, found in estimates.items()}

    def _recorded(self, column: str) -> bool:
        return all(column in replica.record for replica in self.replicas)

    def _trusted(self, fields: bool = False) -> Sequence[Replica]:
        if fields and not self._recorded("fields"):
            raise InputError("this needs the fields; run with keep_fields=True, or --keep-fields")
        self.require_sound()
        return self.replicas
