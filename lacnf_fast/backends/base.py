"""What every back end offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lacnf_fast.lattice import Lattice
from lacnf_fast.tracing import trace_methods

BATCH_SITES = 2**20  # bounds the fields that the default `draw` holds at once


@dataclass(frozen=True)
class Draws:
    """C-contiguous host arrays for a back end to fill, a row per proposal."""

    log_q: np.ndarray  # float64 [n]
    sums: np.ndarray  # float64 [n, 3], as Lattice.sums
    slices: np.ndarray  # float32 [n, T]: the sum of φ over each time slice
    fields: np.ndarray | None = None  # float32 [n, *shape], on request

    @classmethod
    def empty(cls, lattice: Lattice, n: int, fields: bool = False) -> "Draws":
        phi = np.empty((n, *lattice.shape), np.float32) if fields else None
        return cls(np.empty(n), np.empty((n, 3)), np.empty((n, lattice.shape[0]), np.float32), phi)

    def __len__(self) -> int:
        return len(self.log_q)

    def __getitem__(self, rows: slice) -> "Draws":
        fields = None if self.fields is None else self.fields[rows]
        return Draws(self.log_q[rows], self.sums[rows], self.slices[rows], fields)

    def log_w(self, lattice: Lattice) -> np.ndarray:
        """−S − log q. Each row's bits are its own, which a matrix product would not promise."""
        return -(self.sums * lattice.coefficients).sum(1) - self.log_q

    def fill(self, lattice: Lattice, phi: Tensor, log_q: Tensor) -> None:
        """Measures fields where they are, and copies the results here."""
        torch.from_numpy(self.log_q).copy_(log_q)
        torch.from_numpy(self.sums).copy_(lattice.sums(phi))
        torch.from_numpy(self.slices).copy_(phi.reshape(len(phi), lattice.shape[0], -1).sum(2, dtype=torch.float64))
        if self.fields is not None:
            torch.from_numpy(self.fields).copy_(phi)


class Backend(ABC):
    """A snapshot of one flow on one lattice, in the standard convention.

    Sample i of a key is made from `streams.normal(key, i, 1, shape)`, and does not depend on the batch that it is in,
    nor on the number of threads. Methods take any n ≥ 1 in bounded working memory, and may be called from several
    threads at once.
    """

    name: str
    lattice: Lattice
    device: torch.device = torch.device("cpu")
    multiply_adds: int | None = None  # the useful ones in one sample, for `lacnf profile`

    def __init_subclass__(cls) -> None:
        trace_methods(cls, "sample", "log_prob", "draw")

    @abstractmethod
    def sample(self, key: int, first: int, n: int) -> tuple[Tensor, Tensor]:
        """Samples first … first + n − 1, on `device`: float32 [n, *shape], and log q as float64 [n]."""

    @abstractmethod
    def log_prob(self, phi: Tensor) -> Tensor:
        """Contiguous float32 [n, *shape] on `device` → float64 [n]."""

    def draw(self, key: int, first: int, out: Draws) -> None:
        """The same samples, measured. A back end that measures on the way overrides this."""
        batch = max(1, BATCH_SITES // self.lattice.sites)
        for start in range(0, len(out), batch):
            rows = out[start : start + batch]
            rows.fill(self.lattice, *self.sample(key, first + start, len(rows)))

    def reader(self, key: int, stop: int) -> Callable[[int, Draws], None]:
        """`draw`, for one thread that will go through the key's samples up to about `stop`. A GPU works ahead."""
        return partial(self.draw, key)

    def stage_seconds(self, key: int, n: int) -> dict[str, float]:
        """Where one thread spends the time of n draws, by stage; empty if the back end cannot tell."""
        return {}
