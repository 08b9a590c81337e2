"""The author's `cnf_2d` module: the checkerboard flow."""

from lacnf_fast.dropin.common import Lattice, Net, logprob_fn, sample_fn, train
from lacnf_fast.flows.checkerboard import CheckerboardFlow

__all__ = ["CNF_2D", "Lattice", "logprob_fn", "sample_fn", "train"]


class CNF_2D(Net, CheckerboardFlow):
    """A checkerboard flow, whose state dict is interchangeable with the author's."""

    def __init__(self, depth: int, width: int) -> None:
        CheckerboardFlow.__init__(self, depth, width)
