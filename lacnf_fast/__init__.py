"""An exact, fast sampler of lattice φ⁴ theory."""

__lazy_modules__ = [
    "lacnf_fast.lattice",
    "lacnf_fast.training",
    "lacnf_fast.analysis.estimate",
    "lacnf_fast.analysis.scaling",
    "lacnf_fast.line",
    "lacnf_fast.run",
    "lacnf_fast.sampler",
    "lacnf_fast.storage.runs",
]

from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.analysis.scaling import fit_z
from lacnf_fast.errors import InputError, LacnfError, UnsoundChainError
from lacnf_fast.lattice import Lattice
from lacnf_fast.line import find_coupling
from lacnf_fast.run import Run
from lacnf_fast.sampler import FastSampler
from lacnf_fast.storage.runs import load_run
from lacnf_fast.training import train

__all__ = [
    "Estimate",
    "FastSampler",
    "InputError",
    "LacnfError",
    "Lattice",
    "Run",
    "UnsoundChainError",
    "find_coupling",
    "fit_z",
    "load_run",
    "train",
]
