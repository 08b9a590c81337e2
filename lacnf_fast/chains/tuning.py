"""Thermalization, and the seeded warm-ups that set each classical update's parameters. None reads the clock."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import pi, tan

import numpy as np

from lacnf_fast.chains.classical_lanes import Lanes, Recipe, classical_vacuum
from lacnf_fast.errors import UnsoundChainError

METROPOLIS_ACCEPTANCE = 0.5
SMALL_CLUSTER = 0.05  # of the lattice: below this, a flip grows from many sites
FLIPPED_SHARE = 0.35  # which together should cover this much

FIRST_WINDOW = 32
TAUS_IN_WINDOW = 16
MAX_SITE_STEPS = 2**30  # in one window, unless that leaves fewer steps than:
LEAST_MAX_WINDOW = 2**12
BLOCK_VALUES = 2**22  # of slice sums held at once


@dataclass(frozen=True)
class Window:
    """What a stretch of steps showed."""

    acceptance: float
    flipped: float
    tau: float  # of the slowest of Σφ², the link sum and |M|; a drift makes it a good part of the window
    phi2: float
    chi2: float


def watch(lanes: Lanes, recipe: Recipe, steps: int) -> Window:
    """Takes `steps` steps, a power of two. τ comes from how the means of each chain's two halves scatter."""
    lattice, chains = lanes.lattice, len(lanes.phi)
    block = min(steps // 2, 1 << (BLOCK_VALUES // (chains * lattice.shape[0]) or 1).bit_length() - 1)
    out = {name: np.empty((block, chains), np.float32) for name in ("accepted", "flipped")}
    out |= {"sums": np.empty((block, chains, 3)), "slices": np.empty((block, chains, lattice.shape[0]), np.float32)}
    means, variances = [], []
    for _ in range(steps // block):
        lanes.advance(recipe, block, out)
        total = out["slices"].sum(-1, dtype=float)
        series = np.stack([*np.moveaxis(out["sums"][..., ::2], -1, 0), abs(total), out["accepted"], out["flipped"]], 1)
        means.append(series.mean(0))
        variances.append(series.var(0))
    mean = np.mean(means, (0, 2))
    variance = np.mean(variances, (0, 2)) + np.var(means, (0, 2))
    scatter = np.reshape(means, (2, -1, len(mean), chains)).mean(1).var((0, 2), ddof=1)
    tau = np.max(scatter[:3] / np.maximum(variance[:3], np.finfo(float).tiny)) * steps / 4
    phi2, chi2 = mean[0] / lattice.sites, (mean[2] ** 2 + variance[2]) / lattice.sites
    return Window(float(mean[3]), float(mean[4]), float(tau), float(phi2), float(chi2))


def adapted(recipe: Recipe, window: Window, sites: int) -> Recipe:
    """Moves the Metropolis width and the number of a flip's seeds towards their targets."""
    acceptance = min(max(window.acceptance, 0.05), 0.95)
    width = recipe.width * tan(pi / 2 * acceptance) / tan(pi / 2 * METROPOLIS_ACCEPTANCE)
    cluster = window.flipped / recipe.seeds
    seeds = 1 if cluster > SMALL_CLUSTER else min(round(FLIPPED_SHARE / cluster), sites)
    return replace(recipe, width=width, seeds=seeds)


def thermalize(lanes: Lanes) -> tuple[Recipe, Window]:
    """Tunes the cluster update, and runs it over ever longer windows until one is many τ long and has no drift."""
    lattice = lanes.lattice
    recipe = Recipe(sweeps=2, width=3 * classical_vacuum(lattice)[1], flips=1, seeds=1)
    for steps in (2, 2, 4, 8, 16):
        recipe = adapted(recipe, watch(lanes, recipe, steps), lattice.sites)
    steps = FIRST_WINDOW
    while (window := watch(lanes, recipe, steps)).tau * TAUS_IN_WINDOW > steps:
        recipe = adapted(recipe, window, lattice.sites)
        steps *= 2
        if steps > max(MAX_SITE_STEPS // lattice.sites, LEAST_MAX_WINDOW):
            raise UnsoundChainError(
                f"the cluster update has not thermalized on {lattice} after {steps} steps; "
                "a nearly massless, nearly free field is the usual cause, so raise m2 or lam"
            )
    return recipe, window
