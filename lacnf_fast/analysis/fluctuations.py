"""Means, autocorrelations and binned variances, from one pass over the data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from lacnf_fast.analysis.lags import along_chains
from lacnf_fast.analysis.primaries import Primaries

BINS = 32


@dataclass(frozen=True)
class Fluctuations:
    """Of m series. They are taken within each chain, about the mean of all chains."""

    means: np.ndarray  # [m]
    gamma: np.ndarray  # [m, lags + 1]: the mean product of fluctuations that many steps apart
    bin_squares: np.ndarray  # [m]: the sum over bins of the square of a bin's sum
    bins: int

    @classmethod
    def of(cls, primaries: Primaries, lags: int) -> Fluctuations:
        sums, n = None, primaries.n
        for part, blocks in primaries.parts():
            first = next(blocks := iter(blocks))
            sums = sums or _Sums(first[:, 0, 0].astype(np.float64), lags)
            bins = min(part.steps, -(-BINS * part.steps // n))
            sums.add(chain([first], blocks), first.shape[1], part.steps, part.chains, bins)
        assert sums is not None
        return sums.about_the_mean()

    @property
    def rho(self) -> np.ndarray:
        """Zero throughout for a constant series."""
        variance = self.gamma[:, :1]
        return self.gamma / np.where(variance > 0, variance, 1)


class _Sums:
    """Of δ, the distance from the first sample, since the mean is known only at the end.

    That sample is within √n standard deviations of the mean, and usually within a few, so few digits cancel.
    """

    def __init__(self, origin: np.ndarray, lags: int) -> None:
        self.origin, self.lags = origin, lags
        self.products = np.zeros((len(origin), lags + 1))  # Σ δ(i) δ(i + t)
        self.unpaired = np.zeros((len(origin), lags + 1))  # Σ δ over each chain's first t and last t steps
        self.pairs = np.zeros(lags + 1)
        self.total, self.bin_squares, self.bin_moment = np.zeros((3, len(origin)))  # Σ s, Σ s², Σ s · length, by bin
        self.bins, self.length_squares = 0, 0.0

    def add(self, blocks: Iterable[np.ndarray], rows: int, steps: int, chains: int, bins: int) -> None:
        """Whole chains with `bins` bins each, in blocks [m, at most `rows`, chains]."""
        size, lags = len(self.origin), self.lags
        edges, bin_sums = -(-np.arange(bins + 1) * steps // bins), np.zeros((size, chains, bins))
        # The last `lags` steps that are counted, and then new ones, until those are many enough to repay a call.
        window = np.zeros((size, chains, lags + max(lags, min(steps, 3 * lags + rows))))
        new, held, done = window[..., lags:], 0, 0
        for values in blocks:
            np.subtract(values.swapaxes(1, 2), self.origin[:, None, None], out=new[..., held : held + values.shape[1]])
            held += values.shape[1]
            if held < 3 * lags and done + held < steps:
                continue
            if not done:
                self.unpaired[:, 1:] += new[..., :lags].sum(1).cumsum(1)
            self.products += along_chains(window, lags, held)
            low, high = done * bins // steps, (done + held - 1) * bins // steps + 1
            bin_sums[..., low:high] += np.add.reduceat(new[..., :held], np.maximum(edges[low:high] - done, 0), -1)
            window[..., :lags] = window[..., held : held + lags]
            held, done = 0, done + held
        self.unpaired[:, 1:] += window[..., :lags].sum(1)[:, ::-1].cumsum(1)
        self.pairs += chains * np.maximum(steps - np.arange(lags + 1), 0)
        lengths = np.diff(edges).astype(np.float64)
        self.total += bin_sums.sum((1, 2))
        self.bin_squares += np.square(bin_sums).sum((1, 2))
        self.bin_moment += (bin_sums * lengths).sum((1, 2))
        self.bins, self.length_squares = self.bins + bins * chains, self.length_squares + chains * (lengths**2).sum()

    def about_the_mean(self) -> Fluctuations:
        shift = self.total / self.pairs[0]
        products = self.products + shift[:, None] * (
            shift[:, None] * self.pairs + self.unpaired - 2 * self.total[:, None]
        )
        bin_squares = self.bin_squares + shift * (shift * self.length_squares - 2 * self.bin_moment)
        return Fluctuations(self.origin + shift, products / np.maximum(self.pairs, 1), bin_squares, self.bins)
