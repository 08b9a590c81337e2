"""One training loop for all three flows."""

__lazy_modules__ = ["lacnf_fast.training.job", "lacnf_fast.training.pool"]

from lacnf_fast.training.job import Trained, train
from lacnf_fast.training.pool import lattice_range

__all__ = ["Trained", "lattice_range", "train"]
