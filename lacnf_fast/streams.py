"""Counter-based random numbers: every value is a function of a key, a sample's index and a site.

csrc/common/philox.h defines the map from those to bits, and from bits to normal variates.
"""

__lazy_modules__ = ["numpy"]

import secrets
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from lacnf_fast import _core, native
from lacnf_fast.errors import whole_number
from lacnf_fast.lattice import Lattice


def checked_seed(seed: int | None) -> int:
    """`seed`, or fresh entropy that survives a JSON reader with float64 numbers."""
    return secrets.randbits(53) if seed is None else whole_number("seed", seed, least=0)


@dataclass(frozen=True)
class Streams:
    """The independent streams that one seed gives on one lattice."""

    seed: int
    lattice: Lattice
    replica: int = 0

    def key(self, purpose: str) -> int:
        """A 64-bit Philox key."""
        lattice = self.lattice
        name = (self.seed, lattice.shape, lattice.m2, lattice.lam, lattice.boundary, self.replica, purpose)
        return int.from_bytes(blake2b(repr(name).encode(), digest_size=8).digest())


def normal(key: int, first: int, n: int, shape: tuple[int, ...]) -> "np.ndarray":
    """float32 [n, *shape]: the noise of samples first … first + n − 1, which every back end shares."""
    noise = np.empty((n, *shape), np.float32)
    _core.normal(native.instruction_set(), key, first, noise.reshape(n, int(np.prod(shape))))
    return noise


def uniform(key: int, first: int, n: int) -> "np.ndarray":
    """float64 [n], in (0, 1): one variate for each of those samples."""
    variates = np.empty(n)
    _core.uniform(native.instruction_set(), key, first, variates)
    return variates
