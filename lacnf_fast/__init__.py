"""An exact, fast sampler of lattice φ⁴ theory."""

__lazy_modules__ = ["lacnf_fast.lattice", "lacnf_fast.training"]

from lacnf_fast.errors import InputError, LacnfError, UnsoundChainError
from lacnf_fast.lattice import Lattice
from lacnf_fast.training import train

__all__ = ["InputError", "LacnfError", "Lattice", "UnsoundChainError", "train"]
