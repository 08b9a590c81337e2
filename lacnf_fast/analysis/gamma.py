"""Errors of means, and of functions of means, by the Γ-method (U. Wolff, hep-lat/0306017).

Autocorrelations are taken within each chain, about the mean of all chains. The data pass by in blocks, so that
memory does not grow with the length of a run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.analysis.replica import BLOCK_SAMPLES, Replica
from lacnf_fast.chains.base import Record

S = 2.0  # the assumed ratio of the slowest mode's time to τ_int, which sets the window; pyerrors' default
BINS = 32
MAX_LAGS = 2**15  # bounds the work on a stuck chain; the bins see what lies beyond
BLOCK_VALUES = 2**21

type Linear = Callable[[np.ndarray], np.ndarray]  # fluctuations [..., k] → those of the derived quantities [..., m]
type Derive = Callable[[np.ndarray], tuple[np.ndarray, Linear]]  # means [k] → values [m], and their linearization


@dataclass(frozen=True)
class Primaries:
    """k numbers per sample, whose means are wanted."""

    replicas: Sequence[Replica]
    measure: Callable[[Iterator[Record]], Iterable[np.ndarray]]  # one replica's blocks → arrays [rows, chains, k]
    width: int = 1  # roughly how many values `measure` holds per sample
    weigh: Callable[[Record], np.ndarray] | None = None  # a block → each sample's weight [rows, chains], of mean 1

    @property
    def n(self) -> int:
        return sum(replica.steps * replica.chains for replica in self.replicas)

    def blocks(self, replica: Replica, rows: int) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        for values, block in zip(self.measure(replica.blocks(rows)), replica.blocks(rows), strict=True):
            yield values, self.weigh(block) if self.weigh else None

    def rows(self, replica: Replica) -> int:
        return max(1, min(BLOCK_SAMPLES, BLOCK_VALUES // self.width) // replica.chains)

    def means(self) -> np.ndarray:
        total = np.zeros(1)
        for replica in self.replicas:
            for values, weights in self.blocks(replica, self.rows(replica)):
                total = total + np.tensordot(np.ones(values.shape[:2]) if weights is None else weights, values, 2)
        return total / self.n


@dataclass
class Fluctuations:
    """Sums over pairs of fluctuations up to `lags` steps apart, and over bins of them."""

    lags: int
    size: int
    products: np.ndarray = field(init=False)  # [lags + 1, size]
    pairs: np.ndarray = field(init=False)  # [lags + 1]
    bin_squares: np.ndarray = field(init=False)  # [size]
    bins: int = 0

    def __post_init__(self) -> None:
        self.products, self.pairs = np.zeros((self.lags + 1, self.size)), np.zeros(self.lags + 1)
        self.bin_squares = np.zeros(self.size)

    def add(self, blocks: Iterable[np.ndarray], steps: int, chains: int, bins_per_chain: int) -> None:
        """One replica's fluctuations, in blocks [rows, chains, size]."""
        tail, start = np.empty((0, chains, self.size)), 0
        bin_sums = np.zeros((bins_per_chain, chains, self.size))
        for block in blocks:
            joined = np.concatenate([tail, block])
            self.products += _lagged_products(joined, self.lags) - _lagged_products(tail, self.lags)
            tail = joined[-self.lags :].copy()
            bins, firsts = np.unique(np.arange(start, start + len(block)) * bins_per_chain // steps, return_index=True)
            bin_sums[bins] += np.add.reduceat(block, firsts)
            start += len(block)
        self.pairs += chains * np.maximum(steps - np.arange(self.lags + 1), 0)
        self.bin_squares += np.square(bin_sums).sum((0, 1))
        self.bins += bins_per_chain * chains

    @property
    def gamma(self) -> np.ndarray:
        return self.products / np.maximum(self.pairs, 1)[:, None]

    @property
    def rho(self) -> np.ndarray:
        """Zero throughout for a constant series."""
        gamma = self.gamma
        return gamma / np.where(gamma[0] > 0, gamma[0], 1)


def estimate(primaries: Primaries, derive: Derive | None = None) -> Estimate:
    """The means [k] of the primaries, or the m quantities that `derive` makes of them."""
    n, longest = primaries.n, max(replica.steps for replica in primaries.replicas)
    with np.errstate(all="ignore"):  # an undefined quantity is NaN, and leaves the others alone
        means = primaries.means()
        values, linear = derive(means) if derive else (means, np.asarray)
        lags, limit = 64, max(1, min(longest // 2 - 1, MAX_LAGS))
        while True:
            found = fluctuations(primaries, means, linear, len(values), min(lags, limit))
            tau, closed = _windowed_tau(found.rho, n)
            if lags >= limit or closed.all():
                break
            lags *= 8
        # The window can cut off a faint, slow tail: a long run of rejections, or chains shorter than their memory.
        # A few large bins see it, noisily, so they overrule the window only by four of their own standard errors.
        variance, freedom = found.gamma[0] * (1 + 1 / n), max(1, found.bins - 1)
        binned = found.bin_squares * found.bins / freedom / (2 * n * variance)
        tau = np.where(binned > np.where(closed, 1 + 4 * np.sqrt(2 / freedom), 1) * tau, binned, tau)
        error = np.sqrt(2 * tau * variance / n) if n > 1 else np.nan
    defined = np.isfinite(values) & np.isfinite(variance)
    return Estimate(*(np.where(defined, numbers, np.nan) for numbers in (values, error, tau)))


def fluctuations(primaries: Primaries, means: np.ndarray, linear: Linear, size: int, lags: int) -> Fluctuations:
    found = Fluctuations(lags, size)
    for replica in primaries.replicas:
        # With the tail before it and the padding after it, a block then fills a transform of 2^k points.
        rows = _transform_size(max(primaries.rows(replica), 3 * lags)) - 2 * lags
        blocks = (
            linear(values - means) * (1 if weights is None else weights[..., None])
            for values, weights in primaries.blocks(replica, rows)
        )
        bins_per_chain = min(replica.steps, -(-BINS * replica.steps // primaries.n))
        found.add(blocks, replica.steps, replica.chains, bins_per_chain)
    return found


def estimate_series(series: np.ndarray) -> Estimate:
    """The mean of a series [steps] or [chains, steps]."""
    replica = Replica({"series": np.atleast_2d(series).T[..., None]}, {})
    return estimate(Primaries([replica], lambda blocks: (block["series"] for block in blocks)))[0]


def autocorrelation(primaries: Primaries, lags: int) -> np.ndarray:
    """ρ(0) … ρ(lags) of the first primary."""
    return fluctuations(primaries, primaries.means(), lambda delta: delta[..., :1], 1, lags).rho[:, 0]


def _windowed_tau(rho: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """τ_int summed to the first window where its noise outweighs its truncation, and whether there is one."""
    windows = np.arange(1, len(rho))[:, None]
    partial = np.maximum(0.5 + np.cumsum(np.nan_to_num(rho[1:]), 0), 0.5 + 1e-15)
    slowest = S / np.log((2 * partial + 1) / (2 * partial - 1))
    enough = np.exp(-windows / slowest) < slowest / np.sqrt(windows * n)
    closed = enough.any(0)
    index = np.where(closed, enough.argmax(0), len(partial) - 1)
    bias = (1 + (2 * index + 3) / n) / (1 + 1 / n)  # from subtracting a measured mean
    return partial[index, np.arange(rho.shape[1])] * bias, closed


def _lagged_products(delta: np.ndarray, lags: int) -> np.ndarray:
    """[rows, chains, m] → [lags + 1, m]: Σ δ(i) δ(i + t) over rows and chains."""
    rows, chains, size = delta.shape
    points = _transform_size(rows + lags + (rows == 0))
    products = np.empty((lags + 1, size))
    group = max(1, BLOCK_VALUES // (points * chains))
    for start in range(0, size, group):
        modes = np.fft.rfft(np.ascontiguousarray(delta[..., start : start + group].T), points)
        power = (modes.real**2 + modes.imag**2).sum(1)
        products[:, start : start + group] = np.fft.irfft(power, points)[:, : lags + 1].T
    return products


def _transform_size(least: int) -> int:
    return 1 << (least - 1).bit_length()
