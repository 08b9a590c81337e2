"""The author's `l_acnf` module: the slice flow."""

from lacnf_fast.dropin.common import Lattice, Net, logprob_fn, sample_fn, train
from lacnf_fast.flows.slice import SliceFlow

__all__ = ["Lattice", "l_ACNF", "logprob_fn", "sample_fn", "train"]


class l_ACNF(Net, SliceFlow):
    """A slice flow with BatchNorm, whose state dict is interchangeable with the author's."""

    def __init__(self, depth: int, width: int) -> None:
        SliceFlow.__init__(self, depth, width, batch_norm=True)
