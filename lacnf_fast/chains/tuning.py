"""Thermalization, and the seeded warm-ups that set each classical update's parameters. None reads the clock.

The constants maximize independent samples of χ₂ per second; bench/tuning.py checks them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import pi, sqrt, tan
from statistics import NormalDist

import numpy as np

from lacnf_fast.chains.base import Record
from lacnf_fast.chains.classical_lanes import Lanes, Recipe, classical_vacuum
from lacnf_fast.errors import UnsoundChainError
from lacnf_fast.lattice import Lattice

METROPOLIS_ACCEPTANCE = 0.43
FLIPPED_SHARE = 0.3  # of the lattice, by one cluster flip
SMALL_LATTICE = 2**8  # sites; below it a flip costs more per site, and a third sweep pays
TRAJECTORY_LENGTH = 2.2  # in units of the inverse frequency of the slowest mode
BALLISTIC_STEPS = 20  # past this many, the fast modes damp the slowest one, and a longer trajectory gains little
TAU_IN_STEPS = 2  # Metropolis and HMC measure about this often in each τ
MAX_STEP_WORK = 2**27  # sites times passes over them, between two measurements

FIRST_WINDOW = 32
TAUS_IN_WINDOW = 12
MAX_WINDOW_WORK = 2**29  # sites times steps, unless that leaves fewer steps than:
LEAST_MAX_WINDOW = 2**12
BLOCK_VALUES = 2**22  # of slice sums held at once
TINY = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Window:
    """What a stretch of steps showed. M stands for |Σφ| / √N."""

    acceptance: float
    flipped: float
    tau: float  # of the slowest of Σφ², the link sum and M; a drift makes it a good part of the window
    variance: float  # of M
    jump: float  # the mean square of M's change in one step


def watch(lanes: Lanes, recipe: Recipe, steps: int) -> Window:
    """Takes `steps` steps, a power of two. τ comes from how the means of each chain's two halves scatter."""
    lattice, chains = lanes.lattice, len(lanes.phi)
    block = min(steps // 2, 2 ** max((BLOCK_VALUES // (chains * lattice.shape[0])).bit_length() - 1, 0))
    out: Record = {name: np.empty((block, chains), np.float32) for name in ("accepted", "flipped")}
    out |= {"sums": np.empty((block, chains, 3)), "slices": np.empty((block, chains, lattice.shape[0]), np.float32)}
    means, variances, jump = [], [], 0.0
    last = abs(lanes.phi.reshape(1, chains, -1).sum(-1, dtype=float)) / sqrt(lattice.sites)
    for _ in range(steps // block):
        lanes.advance(recipe, block, out)
        m = abs(out["slices"].sum(-1, dtype=float)) / sqrt(lattice.sites)
        series = np.stack([out["sums"][..., 0], out["sums"][..., 2], m, out["accepted"], out["flipped"]], 1)
        means.append(series.mean(0))
        variances.append(series.var(0))
        jump += np.square(np.diff(m, axis=0, prepend=last)).sum() / (steps * chains)
        last = m[-1:]
    acceptance, flipped = np.mean(means, (0, 2))[3:]
    variance = (np.mean(variances, (0, 2)) + np.var(means, (0, 2)))[:3] + TINY
    scatter = np.reshape(means, (2, -1, 5, chains)).mean(1).var((0, 2), ddof=1)[:3]
    tau = np.max(scatter / variance) * steps / 4
    return Window(*map(float, (acceptance, flipped, tau, variance[2], jump + TINY)))


def adapted(recipe: Recipe, acceptance: float, flipped: float, sites: int) -> Recipe:
    """Moves the Metropolis width and the number of a flip's seeds towards their targets."""
    acceptance = min(max(acceptance, 0.05), 0.95)
    width = recipe.width * tan(pi / 2 * acceptance) / tan(pi / 2 * METROPOLIS_ACCEPTANCE)
    seeds = min(max(round(recipe.seeds * FLIPPED_SHARE / flipped), 1), sites)
    return replace(recipe, width=width, seeds=seeds)


def thermalize(lanes: Lanes) -> tuple[Recipe, Window]:
    """Tunes the cluster update, and runs it over ever longer windows until one is many τ long and has no drift."""
    lattice = lanes.lattice
    sweeps = 3 if lattice.sites < SMALL_LATTICE else 2
    recipe = Recipe(sweeps=sweeps, width=5 * classical_vacuum(lattice)[1], flips=1, seeds=1)
    for steps in (2, 2, 4, 8, 16):
        shares = np.empty((2, steps, len(lanes.phi)), np.float32)
        lanes.advance(recipe, steps, {"accepted": shares[0], "flipped": shares[1]})
        acceptance, flipped = shares.mean((1, 2), dtype=float).tolist()
        recipe = adapted(recipe, acceptance, flipped, lattice.sites)
    steps = FIRST_WINDOW
    while (window := watch(lanes, recipe, steps)).tau * TAUS_IN_WINDOW > steps:
        recipe = adapted(recipe, window.acceptance, window.flipped, lattice.sites)
        steps *= 2
        if steps > max(MAX_WINDOW_WORK // max(lattice.sites, 2**10), LEAST_MAX_WINDOW):
            raise UnsoundChainError(
                f"the cluster update has not thermalized on {lattice} after {steps} steps; "
                "a nearly massless, nearly free field is the usual cause, so raise m2 or lam"
            )
    return recipe, window


def repeats(lattice: Lattice, window: Window, variance: float, passes: int) -> int:
    """How often to repeat the window's update, of `passes` passes over the lattice, between two measurements."""
    tau = 2 * variance / window.jump  # if M diffuses
    most = min(MAX_STEP_WORK // (passes * lattice.sites), max(lattice.shape) ** 2)
    return max(round(min(tau / TAU_IN_STEPS, most)), 1)


def warm_up_steps(lattice: Lattice) -> int:
    """A power of two: enough to measure an acceptance to a few per cent, and more where steps are cheap."""
    return 2 ** min(max(18 - lattice.sites.bit_length(), 2), 6)


def metropolis_recipe(lanes: Lanes, width: float, variance: float) -> Recipe:
    """For thermalized `lanes` whose M has this `variance`."""
    recipe = Recipe(sweeps=1, width=width)
    window = watch(lanes, recipe, warm_up_steps(lanes.lattice))
    return replace(recipe, sweeps=repeats(lanes.lattice, window, variance, passes=1))


def hmc_recipe(lanes: Lanes, variance: float) -> Recipe:
    """For thermalized `lanes` whose M has this `variance`."""
    lattice = lanes.lattice

    def trajectory(step_size: float) -> Recipe:
        whole = TRAJECTORY_LENGTH * sqrt(variance) / step_size
        md_steps = round(min(whole, sqrt(BALLISTIC_STEPS * whole), 8 * max(lattice.shape)))
        return Recipe(trajectories=1, md_steps=max(md_steps, 1), step_size=step_size)

    def energy_error(acceptance: float) -> float:
        return -NormalDist().inv_cdf(min(max(acceptance, 0.02), 0.995) / 2)

    target = min(0.78 + 0.6 * lattice.sites ** (-1 / 3), 0.95)
    recipe = trajectory(classical_vacuum(lattice)[1] * (256 / lattice.sites) ** (1 / 8))
    for _ in range(5):
        window = watch(lanes, recipe, warm_up_steps(lattice))
        # The error grows as the square of small steps, and as the fifth power near the integrator's instability.
        recipe = trajectory(recipe.step_size * (energy_error(target) / energy_error(window.acceptance)) ** (1 / 4))
    return replace(recipe, trajectories=repeats(lattice, window, variance, passes=recipe.md_steps))
