"""What every chain offers, and the record that it fills.

A record is a dict of C-contiguous arrays [steps, chains, ...]. Steps come first, so that a longer run appends.

    sums       float64 [.., 3]        Lattice.sums of the chain's state
    slices     float32 [.., T]        the sum of φ over each time slice of that state
    accepted   float32 [..]           flow and HMC: 0 or 1; local updates: the share of accepted site updates
    log_w      float64 [..]           flow only: −S − log q of one *proposal*, not of the state; −inf if not finite
    fields     float32 [.., *shape]   on request
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from lacnf_fast.lattice import Lattice
from lacnf_fast.tracing import trace_methods

type Record = dict[str, np.ndarray]
type Columns = dict[str, tuple[tuple[int, ...], type]]  # name → the shape and dtype of one chain's one step


class Chain(ABC):
    """`chains` Markov chains in the standard convention, in equilibrium from their first recorded step.

    The steps depend on the streams alone: not on threads, on how they are cut into calls of `advance`, or on a
    `restore` in between.
    """

    method: ClassVar[str]
    lattice: Lattice
    chains: int

    def __init_subclass__(cls) -> None:
        trace_methods(cls, "start", "advance")

    def columns(self, fields: bool) -> Columns:
        columns: Columns = {
            "sums": ((3,), np.float64),
            "slices": (self.lattice.shape[:1], np.float32),
            "accepted": ((), np.float32),
        }
        return columns | ({"fields": (self.lattice.shape, np.float32)} if fields else {})

    def empty_record(self, steps: int, fields: bool = False) -> Record:
        columns = self.columns(fields)
        return {name: np.empty((steps, self.chains, *shape), dtype) for name, (shape, dtype) in columns.items()}

    @abstractmethod
    def start(self) -> None:
        """Tunes and thermalizes. Either this or `restore` comes before the first `advance`."""

    @abstractmethod
    def advance(self, out: Record) -> None:
        """Takes as many steps as `out` has rows, and fills it."""

    @abstractmethod
    def state(self) -> dict[str, np.ndarray]:
        """A copy of all that `restore` needs to continue this very chain, tuned parameters included."""

    @abstractmethod
    def restore(self, state: dict[str, np.ndarray]) -> None: ...

    def expect(self, steps: int) -> None:  # noqa: B027
        """A hint that so many steps will follow. It changes none of them."""

    def parameters(self) -> dict[str, Any]:
        """The tuned parameters, as plain values for the run's record."""
        return {}

    def probe(self) -> Record | None:
        """Flow only: a record of a few hundred cluster samples, whose weights show what the model never proposes."""
        return None
