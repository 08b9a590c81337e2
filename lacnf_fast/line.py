"""Finds the coupling at which m_p L takes a given value: a point on a line of constant physics."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import asinh, exp, inf, isnan, log
from typing import Any

import numpy as np

from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.analysis.reweighting import OverlapError, with_couplings
from lacnf_fast.errors import InputError, LacnfError, finite_number
from lacnf_fast.lattice import Lattice
from lacnf_fast.run import Run
from lacnf_fast.sampler import FastSampler
from lacnf_fast.streams import checked_seed

# convention → the coupling that is varied, and whether the mass rises or falls with it
VARIED = {"standard": ("lam", 1), "halved": ("g", 1), "hopping": ("kappa", -1)}
SCOUT_STEPS = 8192
MAX_RUNS = 6


@dataclass(frozen=True)
class Found:
    name: str  # of the coupling
    coupling: Estimate
    lattice: Lattice  # at that coupling
    run: Run  # the last one, which was reweighted to it


def find_coupling(
    lattice: Lattice, pole_mass_L: float = 4.0, n: int = 200_000, method: str = "auto", **options: Any
) -> Found:
    """Varies lam (g if halved, kappa if hopping), starting from the lattice's own. `options` go to `FastSampler`.

    Short cluster runs come near, a run of n steps is made there, and reweighting does the rest.
    """
    name, sign = VARIED[(lattice := Lattice.of(lattice)).convention]
    if (target := finite_number("pole_mass_L", pole_mass_L)) <= 0 or lattice.couplings[name] <= 0:
        raise InputError(f"the search needs a positive pole_mass_L, and a positive {name} to start from")
    if not lattice.periodic or lattice.shape[0] < 4:
        raise InputError("the pole mass needs a periodic lattice with a time extent of at least 4")
    options["seed"] = checked_seed(options.get("seed"))

    def at(x: float) -> Lattice:
        """The mass rises with x."""
        return with_couplings(lattice, **{name: exp(sign * x)})

    def rough_mass(x: float) -> float:
        """From the correlation length, which noise hardly ever leaves undefined."""
        sampler = FastSampler(at(x), threads=options.get("threads"), seed=options["seed"])
        xi = sampler.run(SCOUT_STEPS, "cluster", progress=False).observables["xi"].value
        return 2 * lattice.shape[-1] * asinh(0.5 / xi) if xi > 0 else inf

    def reweighted_mass(run: Run, x: float) -> Estimate:
        return run.reweight(**at(x).couplings)["pole_mass_L"]

    x = _bisect(rough_mass, target, sign * log(lattice.couplings[name]), name)
    for _ in range(MAX_RUNS):
        run = FastSampler(at(x), **options).run(n, method)
        x, error = _solve(partial(reweighted_mass, run), target, x)
        if error is not None:
            value = float(f"{at(x).couplings[name]:g}")  # as it is printed, so that the lattice can be typed in again
            return Found(name, Estimate(value, value * error), with_couplings(lattice, **{name: value}), run)
    raise LacnfError(f"no {name} with m_p L = {target:g} lies within the overlap of {MAX_RUNS} runs; take more steps")


def _bisect(mass: Callable[[float], float], target: float, x: float, name: str) -> float:
    low, high, stride = -inf, inf, 0.1
    for _ in range(24):
        if abs((found := mass(x)) - target) < 0.05 * target:
            break
        low, high = (x, high) if found < target else (low, x)
        if high - low < inf:
            x = (low + high) / 2
        elif stride > 4:
            raise InputError(f"no {name} within a factor of 500 of the given one has m_p L = {target:g}")
        else:
            x, stride = x + (stride if found < target else -stride), 2 * stride
    return x


def _solve(mass: Callable[[float], Estimate], target: float, x: float) -> tuple[float, float | None]:
    """Newton's method on one run: the root and its error, or a better place for the next run and None."""
    step = 1e-5  # both masses come from the same samples, so their difference has next to no noise
    for _ in range(8):
        try:
            here, beside = mass(x), mass(x + step)
        except OverlapError:
            break
        if isnan(slope := (beside.value - here.value) / step) or slope <= 0:
            raise LacnfError("noise leaves the pole mass or its slope undefined near the target; take more steps")
        x += float(np.clip((target - here.value) / slope, -0.1, 0.1))
        if abs(target - here.value) < here.error:
            return x, here.error / slope
    return x, None
