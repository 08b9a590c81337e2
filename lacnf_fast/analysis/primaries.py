"""The numbers whose means are wanted, made block by block so that memory does not grow with the length of a run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lacnf_fast.analysis.replica import BLOCK_SAMPLES, Replica
from lacnf_fast.chains.base import Record

BLOCK_VALUES = 2**17  # a block's temporaries then stay in the cache
LEAST_ROWS = 8

type Linear = Callable[[np.ndarray], np.ndarray]  # [k, rows, chains] → [m, rows, chains]
type Weigh = Callable[[Record], np.ndarray] | None  # a block → each sample's weight [rows, chains], of mean 1


@dataclass(frozen=True)
class Primaries:
    """k numbers per sample."""

    replicas: Sequence[Replica]
    measure: Callable[[Iterator[Record]], Iterable[np.ndarray]]  # some chains' blocks → arrays [k, rows, chains]
    width: int = 1  # roughly how many values `measure` holds per sample

    @property
    def n(self) -> int:
        return sum(replica.steps * replica.chains for replica in self.replicas)

    def parts(self) -> Iterator[tuple[Replica, Iterable[np.ndarray]]]:
        """Groups of chains, each with its values in order. Wide samples come a few chains at a time."""
        # Once glibc has freed a buffer this large, it keeps the blocks' temporaries, and their pages stop faulting in.
        np.empty(2**24, np.uint8)
        samples = max(1, min(BLOCK_SAMPLES, BLOCK_VALUES // self.width))
        group = max(1, samples // LEAST_ROWS)
        for replica in self.replicas:
            for first in range(0, replica.chains, group):
                part = replace(
                    replica, record={name: x[:, first : first + group] for name, x in replica.record.items()}
                )
                yield part, self.measure(part.blocks(max(1, samples // part.chains)))

    def means(self) -> np.ndarray:
        return sum((values.sum((1, 2)) for _, blocks in self.parts() for values in blocks), np.zeros(1)) / self.n

    def mapped(self, function: Linear) -> Primaries:
        return replace(self, measure=lambda blocks: map(function, self.measure(blocks)))

    def weighted(self, weigh: Weigh) -> Primaries:
        """Only for a `measure` that takes each block by itself."""
        if weigh is None:
            return self
        return replace(self, measure=lambda blocks: (x * weigh(b) for b in blocks for x in self.measure(iter([b]))))


def combined(slopes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[m, k] times [k, ...], without BLAS, whose rounding depends on its number of threads."""
    return np.einsum("mk,k...->m...", slopes, values)
