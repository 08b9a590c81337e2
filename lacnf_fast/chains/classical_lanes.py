"""The state of a set of classical chains, and the native call that moves it."""

from __future__ import annotations

from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np

from lacnf_fast import _classical, native
from lacnf_fast.chains.base import Record
from lacnf_fast.errors import InputError
from lacnf_fast.lattice import Lattice

VECTOR = 16  # chains come in multiples of the widest vector
THREAD_WORK = 2**19  # site updates that repay starting one more thread
MAX_FIELD_IN_WIDTHS = 2**14  # leaves fp32 a thousand values across the fluctuations of a site


@dataclass(frozen=True)
class Recipe:
    """One step of a chain: all of these updates, in this order, and then a measurement."""

    sweeps: int = 0  # Metropolis sweeps,
    width: float = 0.0  # whose proposals reach this far
    flips: int = 0  # cluster flips,
    seeds: int = 0  # each grown from this many random sites
    trajectories: int = 0  # HMC trajectories,
    md_steps: int = 0  # each of this many integrator steps
    step_size: float = 0.0  # of this mean size


def classical_vacuum(lattice: Lattice) -> tuple[float, float]:
    """The uniform field of least action, and roughly how far one site strays from it."""
    field = sqrt(max(-lattice.m2 - lattice.lowest_mode, 0) / (2 * lattice.lam)) if lattice.lam else 0.0
    curvature = 2 * (2 * lattice.ndim + lattice.m2) + 12 * lattice.lam * field**2
    return field, 1 / sqrt(curvature + 3 * sqrt(lattice.lam))


class Lanes:
    """`chains` fields, each with a random generator of its own. They begin ordered, and so with no domain walls."""

    def __init__(self, lattice: Lattice, key: int, chains: int, threads: int | None) -> None:
        self.lattice = lattice
        self.threads = native.thread_count(threads)
        field, spread = classical_vacuum(lattice)
        if field > MAX_FIELD_IN_WIDTHS * spread:
            raise InputError(
                f"at m2={lattice.m2:g} and lam={lattice.lam:g} the field sits at {field:.3g} and fluctuates by "
                f"{spread:.3g}, which single precision cannot resolve; the ratio may reach {MAX_FIELD_IN_WIDTHS}"
            )
        # The chains, a saved copy of them, and up to three fields of scratch for each running lane.
        copies = 2 * chains + 3 * min(chains, VECTOR * self.threads)
        native.require_memory(
            4 * copies * lattice.sites, f"a set of {chains} chains", "use fewer, or a smaller lattice"
        )
        self.phi = np.full((chains, *lattice.shape), field, np.float32)
        self.generator = np.random.Philox(key=key).random_raw((chains, 2)).view(np.uint32)

    def advance(self, recipe: Recipe, steps: int, out: Record) -> None:
        """Fills whichever of a record's columns `out` has, and "flipped": the share of the sites in a cluster flip."""
        lattice = self.lattice
        theory = lattice.shape, lattice.periodic, 2 * lattice.ndim + lattice.m2, lattice.lam
        passes = recipe.sweeps + recipe.flips + recipe.trajectories * recipe.md_steps
        isa, threads = native.instruction_set(), min(self.threads, 1 + steps * passes * self.phi.size // THREAD_WORK)
        named: dict[str, Any] = vars(recipe) | out
        _classical.advance(isa, threads, *theory, self.phi, self.generator, steps, **named)
