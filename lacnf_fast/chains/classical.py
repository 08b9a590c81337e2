"""The classical chains: cluster, Metropolis and HMC. docs/classical.md describes them."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import asdict
from math import ceil, sqrt
from typing import Any

import numpy as np

from lacnf_fast import native
from lacnf_fast.chains import tuning
from lacnf_fast.chains.base import Chain, Record
from lacnf_fast.chains.classical_lanes import VECTOR, Lanes, Recipe, classical_vacuum
from lacnf_fast.errors import InputError, whole_number
from lacnf_fast.lattice import Lattice
from lacnf_fast.streams import Streams

LARGE_LATTICE = 2**16  # sites; beyond it, half as many chains halve the memory and the start-up
MAX_CHAINS = VECTOR * native.MAX_THREADS
MAX_ENERGY_ROUNDING = 0.03  # on the change in HMC's energy; reached only deep in the broken phase


def chain_count(lattice: Lattice, chains: int | None) -> int:
    """`chains` after a check. The default follows neither the threads nor the run's length, so a seed fixes a run."""
    if chains is None:
        return VECTOR * (2 if lattice.sites > LARGE_LATTICE else 4)
    if (chains := whole_number("chains", chains)) % VECTOR or chains > MAX_CHAINS:
        raise InputError(f"chains must be a multiple of {VECTOR}, up to {MAX_CHAINS}, not {chains}")
    return chains


class ClassicalChain(Chain):
    """Every method starts from independent cluster samples, so one that cannot mix shows it in its τ."""

    recipe: Recipe

    def __init__(
        self, lattice: Lattice, streams: Streams, threads: int | None = None, chains: int | None = None
    ) -> None:
        self.lattice, self.chains = lattice, chain_count(lattice, chains)
        self.lanes = Lanes(lattice, streams.key(self.method), self.chains, threads)

    @abstractmethod
    def tuned(self, cluster: Recipe, window: tuning.Window) -> Recipe:
        """This method's recipe, given the one that thermalized the chains and what it last showed."""

    def start(self) -> None:
        self.recipe = self.tuned(*tuning.thermalize(self.lanes))

    def advance(self, out: Record) -> None:
        self.lanes.advance(self.recipe, len(out["sums"]), out)

    def state(self) -> dict[str, np.ndarray]:
        recipe = {name: np.array(value) for name, value in asdict(self.recipe).items()}
        return {"phi": self.lanes.phi.copy(), "generator": self.lanes.generator.copy(), **recipe}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        if state["phi"].shape != self.lanes.phi.shape:
            raise InputError(f"the saved fields have shape {state['phi'].shape}, not {self.lanes.phi.shape}")
        self.lanes.phi[...], self.lanes.generator[...] = state["phi"], state["generator"]
        self.recipe = Recipe(**{name: state[name].item() for name in asdict(Recipe())})

    def parameters(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self.recipe).items() if value}


class ClusterChain(ClassicalChain):
    """Metropolis sweeps, and a flip of the clusters of as many random sites as cover about a third of the lattice."""

    method = "cluster"

    def tuned(self, cluster: Recipe, window: tuning.Window) -> Recipe:
        return cluster


class MetropolisChain(ClassicalChain):
    method = "metropolis"

    def tuned(self, cluster: Recipe, window: tuning.Window) -> Recipe:
        return tuning.metropolis_recipe(self.lanes, cluster.width, window.variance)


class HmcChain(ClassicalChain):
    method = "hmc"

    def __init__(
        self, lattice: Lattice, streams: Streams, threads: int | None = None, chains: int | None = None
    ) -> None:
        field, spread = classical_vacuum(lattice)
        if 2**-24 * sqrt(lattice.sites) * (field / spread) ** 2 > MAX_ENERGY_ROUNDING:
            raise InputError(f"single precision cannot resolve HMC's energy on {lattice}; use the cluster method")
        super().__init__(lattice, streams, threads, chains)

    def tuned(self, cluster: Recipe, window: tuning.Window) -> Recipe:
        return tuning.hmc_recipe(self.lanes, window.variance)


METHODS: dict[str, type[ClassicalChain]] = {chain.method: chain for chain in (ClusterChain, MetropolisChain, HmcChain)}


class Ensemble:
    """Equilibrium fields in the standard convention, from a few thermalized cluster chains."""

    def __init__(self, lattice: Lattice, key: int, threads: int | None = 1) -> None:
        self.lattice = lattice
        self._lanes = Lanes(lattice, key, VECTOR, threads)
        self._recipe, window = tuning.thermalize(self._lanes)
        self._spacing = ceil(window.tau)

    def draw(self, n: int) -> np.ndarray:
        """float32 [n, *shape]. Any 16 in a row are independent, and one chain's fields lie about τ apart."""
        rounds = ceil(n / VECTOR)
        native.require_memory(4 * rounds * self._lanes.phi.size, f"a draw of {n} fields", "ask for fewer")
        fields = np.empty((rounds, *self._lanes.phi.shape), np.float32)
        for row in fields:
            self._lanes.advance(self._recipe, self._spacing - 1, {})
            self._lanes.advance(self._recipe, 1, {"fields": row})
        return fields.reshape(-1, *self.lattice.shape)[:n]
