"""What one chain object recorded, in memory or on disk."""

from __future__ import annotations

import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lacnf_fast.chains.base import Record
from lacnf_fast.errors import InputError

BLOCK_SAMPLES = 2**13  # a block's temporaries then stay in the cache
MAPPED_BYTES = 2**25
HUGE_PAGE = 2**21
MEASURED = "measured."  # the prefix of the columns that hold users' own observables


@dataclass(frozen=True)
class Replica:
    """A record of arrays [steps, chains, ...], as in chains/base.py but in the lattice's own convention."""

    record: Record
    info: dict[str, Any]  # how it was made, as plain values: method, model, seed, seconds and so on
    probe: Record | None = None  # flow only: cluster samples, with their weights under the model

    @property
    def steps(self) -> int:
        return len(next(iter(self.record.values())))

    @property
    def chains(self) -> int:
        return next(iter(self.record.values())).shape[1]

    @property
    def resampled(self) -> bool:
        """Whether a flow's proposals were resampled, in place of Metropolis–Hastings."""
        return bool(self.info.get("parameters", {}).get("resample"))

    def blocks(self, rows: int | None = None) -> Iterator[Record]:
        """The record in order, `rows` steps at a time. Of a stored one, only the latest stretch stays in memory."""
        rows, steps, released = rows or max(1, BLOCK_SAMPLES // self.chains), self.steps, 0
        columns = {name: np.asarray(column) for name, column in self.record.items()}
        mapped = [columns[name] for name, x in self.record.items() if isinstance(x, np.memmap) and x.mode == "r"]
        for start in range(0, steps, rows):
            stop = start + rows
            yield {name: column[start:stop] for name, column in columns.items()}
            if stop >= steps or (stop - released) * sum(abs(column.strides[0]) for column in mapped) >= MAPPED_BYTES:
                for column in mapped:
                    _release(column[released:stop])
                released = stop


def check_independent(replicas: Sequence[Replica]) -> None:
    """Refuses replicas that repeat one another, since their errors would come out too small."""
    seen: dict[Any, str] = {}
    for index, info in enumerate(replica.info for replica in replicas):
        origin, name = (info.get("seed"), info.get("stream"), info.get("digest")), info.get("source", f"run {index}")
        if origin in seen:
            shared = "begin with the same fields" if "digest" in info else f"have the same seed, {info.get('seed')}"
            raise InputError(f"{seen[origin]} and {name} are not independent replicas: they {shared}")
        seen[origin] = name


def _release(rows: np.ndarray) -> None:
    """Hands back the pages of these rows of a mapped file, and the earlier ones that the system mapped with them."""
    mapping: Any = rows
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base
    origin = np.frombuffer(mapping, np.uint8).ctypes.data
    low, high = (address - origin for address in np.lib.array_utils.byte_bounds(rows))
    low = max(0, low // HUGE_PAGE - 1) * HUGE_PAGE
    mapping.madvise(mmap.MADV_DONTNEED, low, high - low)
