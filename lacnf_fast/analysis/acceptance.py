"""How well a chain moves: its runs of rejections, and the spread of its weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import exp, inf, log, nan

import numpy as np

from lacnf_fast.analysis.gamma import estimate
from lacnf_fast.analysis.primaries import Primaries
from lacnf_fast.analysis.replica import Replica
from lacnf_fast.chains.base import Record


@dataclass(frozen=True)
class Weights:
    """A summary of n weights, given by their logs."""

    n: int
    log_mean: float
    log_max: float
    ess: float  # (Σw)² / (n Σw²)
    vanishing: int  # how many are zero, as those of non-finite proposals are

    @classmethod
    def of(cls, replicas: Sequence[Replica], log_w: Callable[[Record], np.ndarray]) -> Weights:
        n, vanishing, top, total, squares = 0, 0, -inf, 0.0, 0.0
        for replica in replicas:
            for logs in map(log_w, replica.blocks()):
                n, vanishing = n + logs.size, vanishing + int(np.count_nonzero(logs == -inf))
                if (highest := float(logs.max())) > top:
                    total, squares, top = total * exp(top - highest), squares * exp(2 * (top - highest)), highest
                if top > -inf:
                    weights = np.exp(logs - top).ravel()
                    total, squares = total + float(weights.sum()), squares + float(np.square(weights).sum())
        if not total:
            return cls(n, nan, top, 0.0, vanishing)
        return cls(n, top + log(total / n), top, total**2 / (n * squares), vanishing)


@dataclass(frozen=True)
class Rejections:
    """The runs of rejections of chains whose every step is accepted or rejected whole."""

    windows: np.ndarray  # [τ]: the windows of τ steps in which every step was rejected, up to the longest run
    rho: np.ndarray  # ρ_acc(τ): their share of all windows of τ steps

    @classmethod
    def of(cls, replicas: Sequence[Replica]) -> Rejections:
        counts = np.zeros(1, np.int64)
        for replica in replicas:
            for waits in _waits(replica.blocks()):
                if (longest := waits.max()) >= len(counts):
                    counts = np.pad(counts, (0, longest + 1))  # at least doubles, or a stuck chain would take n² time
                np.add.at(counts, waits.ravel(), 1)
        counts = counts[: np.flatnonzero(counts)[-1] + 1]
        windows, lengths = counts[::-1].cumsum()[::-1], np.maximum(np.arange(len(counts)), 1)
        return cls(windows, windows / sum(r.chains * np.maximum(r.steps - lengths + 1, 0) for r in replicas))

    @property
    def longest(self) -> int:
        return len(self.windows) - 1

    @property
    def tau(self) -> float:
        """τ_acc"""
        return 0.5 + float(self.rho[1:].sum())

    @property
    def states(self) -> float:
        """n² / Σk² for states held k steps each: how many equally weighted ones they are worth."""
        return float(self.windows[0]) ** 2 / float(2 * self.windows.sum() - self.windows[0])


def tau_acc_error(replicas: Sequence[Replica]) -> float:
    """τ_acc is ½ plus the mean wait, so it has that mean's error."""
    return estimate(Primaries(replicas, _waits))[0].error


def _waits(blocks: Iterator[Record]) -> Iterator[np.ndarray]:
    """[1, rows, chains]: the steps since each chain last moved."""
    waited: np.ndarray | int = 0
    for block in blocks:
        steps = np.arange(1, len(block["accepted"]) + 1)[:, None]
        waits = steps - np.maximum.accumulate(np.where(block["accepted"] > 0, steps, -waited))
        waited = waits[-1]
        yield waits[None]
