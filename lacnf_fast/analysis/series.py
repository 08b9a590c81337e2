"""A run's series, by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from lacnf_fast import native
from lacnf_fast.analysis import observables
from lacnf_fast.analysis.primaries import Primaries
from lacnf_fast.analysis.replica import Replica
from lacnf_fast.chains.base import Record
from lacnf_fast.errors import InputError, one_of
from lacnf_fast.lattice import Lattice

type Placed = tuple[Replica, int, int, np.ndarray]  # its first chain, a step, and values [rows, chains, ...] from there


class Series(Mapping[str, np.ndarray]):
    """name → array [chains, steps, ...], made when first asked for."""

    def __init__(self, lattice: Lattice, replicas: Sequence[Replica]) -> None:
        self._lattice, self._replicas = lattice, replicas
        shared = [name for name in replicas[0].record if all(name in replica.record for replica in replicas)]
        self._names = observables.series_names(shared)
        self.chains, self.steps = sum(r.chains for r in replicas), max(r.steps for r in replicas)
        self._made: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(f"there is no series {name!r}; there are {', '.join(self._names)}")
        if name not in self._made:
            self._made[name] = by_chain(self._replicas, partial(observables.series, self._lattice, name))
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<Series {', '.join(self._names)}>"

    def blocks(self, name: str) -> Iterator[Placed]:
        """A series piece by piece, and never whole in memory."""
        return _placed(self._replicas, partial(observables.series, self._lattice, name))

    def primaries(self, names: Sequence[str]) -> Primaries:
        """Scalar series side by side, for the Γ-method."""

        def measure(block: Record) -> np.ndarray:
            return np.array(observables.several(self._lattice, names, block))

        for name in names:
            if one_of("a series", name, self._names) not in self.scalars():
                raise InputError(f"the series {name!r} has several numbers per step")
        return Primaries(self._replicas, partial(map, measure), self._lattice.shape[0])

    def scalars(self) -> list[str]:
        """The names of the series with one number per step."""
        first = next(self._replicas[0].blocks(1))
        return [name for name in self._names if observables.series(self._lattice, name, first).ndim == 2]


def by_chain(replicas: Sequence[Replica], column: Callable[[Record], np.ndarray]) -> np.ndarray:
    """One array [chains, steps, ...] of a column of all replicas. NaN fills the ends of the shorter ones."""
    first = column(next(replicas[0].blocks(1)))
    shape = sum(replica.chains for replica in replicas), max(replica.steps for replica in replicas), *first.shape[2:]
    native.require_memory(np.prod(shape, dtype=float) * first.itemsize, "this array", "read run.replicas in blocks")
    joined = np.full(shape, np.nan, first.dtype)
    for replica, chain, step, values in _placed(replicas, column):
        joined[chain : chain + replica.chains, step : step + len(values)] = values.swapaxes(0, 1)
    return joined


def _placed(replicas: Sequence[Replica], column: Callable[[Record], np.ndarray]) -> Iterator[Placed]:
    chain = 0
    for replica in replicas:
        step = 0
        for values in map(column, replica.blocks()):
            yield replica, chain, step, values
            step += len(values)
        chain += replica.chains
