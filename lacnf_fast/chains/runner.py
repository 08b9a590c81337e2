"""Drives any chain in blocks, which it fills in place, and gives them in the user's convention."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import log
from time import perf_counter

import numpy as np

from lacnf_fast import native
from lacnf_fast.chains.base import Chain, Record
from lacnf_fast.lattice import Lattice

BLOCK_SECONDS = 0.5  # between reports of progress, and between a stored run's checkpoints
BLOCK_BYTES = 2**25
FIRST_SAMPLES = 64

type Progress = Callable[[int], None]  # called with the steps of each chain that a block has added


def sample_bytes(lattice: Lattice, fields: bool) -> int:
    """What the longest record, the flow's, holds per sample."""
    return 36 + 4 * lattice.shape[0] + 4 * lattice.sites * fields


def shift_log_w(lattice: Lattice) -> float:
    """The log Jacobian from standard fields to the lattice's. It adds to log w and log Z, and is taken from log q."""
    return lattice.sites * log(lattice.field_scale)


def convert(lattice: Lattice, record: Record) -> Record:
    """Takes a record from the standard convention to the lattice's, in place."""
    if (scale := lattice.field_scale) != 1:
        record["sums"] *= scale ** np.array([2, 4, 2])
        for name in record.keys() & {"slices", "fields"}:
            record[name] *= scale
        if "log_w" in record:
            record["log_w"] += shift_log_w(lattice)
    return record


@dataclass(frozen=True)
class Runner:
    """A started chain, and what to record of it."""

    chain: Chain
    lattice: Lattice
    keep_fields: bool = False
    measure: Callable[[np.ndarray], Record] | None = None  # fields [rows, chains, *shape] → more columns
    progress: Progress | None = None

    def in_memory(self, steps: int) -> Record:
        record, start = self.chain.empty_record(steps, self.keep_fields), 0
        own, limit = dict(record), self._most_rows() if self.measure else steps
        for block in self._blocks(steps, limit, lambda at, rows: {name: own[name][at : at + rows] for name in own}):
            rows = len(block["sums"])
            for name in (name for name in block if name not in own):
                if not start:
                    native.require_memory(steps * block[name][0].nbytes, "measure's record", "store the run with out=")
                    record[name] = np.empty((steps, *block[name].shape[1:]))
                record[name][start : start + rows] = block[name]
            start += rows
        return record

    def streamed(self, steps: int) -> Iterator[Record]:
        """Blocks in constant memory. Each stays valid while the next is made, but no longer."""
        limit = min(steps, self._most_rows())
        buffers = [self.chain.empty_record(limit, self.keep_fields) for _ in range(2)]

        def alternate(_: int, rows: int) -> Record:
            buffers.reverse()
            return {name: column[:rows] for name, column in buffers[0].items()}

        return self._blocks(steps, limit, alternate)

    def _most_rows(self) -> int:
        row = self.chain.chains * sample_bytes(self.lattice, self.keep_fields or self.measure is not None)
        native.require_memory(3 * row, "one step's fields", "neither keep nor measure them")
        return 1 << max(1, BLOCK_BYTES // row).bit_length() - 1

    def _blocks(self, steps: int, limit: int, buffer: Callable[[int, int], Record]) -> Iterator[Record]:
        """Block sizes follow the clock, which is harmless: a chain's steps do not depend on how they are cut."""
        self.chain.expect(steps)
        size, done = max(1, FIRST_SAMPLES // self.chain.chains), 0
        while done < steps:
            began, rows = perf_counter(), min(size, limit, steps - done)
            yield self._filled(buffer(done, rows), rows)
            done += rows
            if self.progress:
                self.progress(rows)
            if rows == size:
                size *= next((k for k in (16, 4, 2) if k * (perf_counter() - began) < BLOCK_SECONDS), 1)

    def _filled(self, block: Record, rows: int) -> Record:
        out = dict(block)
        if self.measure and not self.keep_fields:
            out["fields"] = np.empty((rows, self.chain.chains, *self.lattice.shape), np.float32)
        self.chain.advance(out)
        convert(self.lattice, out)
        return block | self.measure(out["fields"]) if self.measure else block


def run_chain(chain: Chain, steps: int, keep_fields: bool = False) -> tuple[Record, float]:
    """The next `steps` steps of a started chain, in the standard convention, and the seconds that they took."""
    began = perf_counter()
    return Runner(chain, chain.lattice, keep_fields).in_memory(steps), perf_counter() - began
