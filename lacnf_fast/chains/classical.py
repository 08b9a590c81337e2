"""The classical chains: cluster, Metropolis and HMC. docs/classical.md describes them."""

from __future__ import annotations

from math import ceil

import numpy as np

from lacnf_fast import native
from lacnf_fast.chains import tuning
from lacnf_fast.chains.classical_lanes import VECTOR, Lanes
from lacnf_fast.lattice import Lattice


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
