"""Errors of means, and of functions of means, by the Γ-method (U. Wolff, hep-lat/0306017)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.analysis.fluctuations import Fluctuations
from lacnf_fast.analysis.primaries import Linear, Primaries, Weigh
from lacnf_fast.analysis.replica import Replica

S = 2.0  # the assumed ratio of the slowest mode's time to τ_int, which sets the window; pyerrors' default
FIRST_LAGS = 63  # enough up to τ_int ≈ 3
WINDOW_TAUS = 24  # a window seldom spans more τ_int than this
MAX_LAGS = 2**15  # bounds the work on a stuck chain; the bins see what lies beyond

type Derive = Callable[[np.ndarray], tuple[np.ndarray, Linear]]  # means [k] → values [m], and their linearization


def estimate(
    primaries: Primaries, derive: Derive | None = None, weigh: Weigh = None, means: np.ndarray | None = None
) -> Estimate:
    """The means [k] of the primaries, or the m quantities that `derive` makes of them. Known `means` save a pass."""
    with np.errstate(all="ignore"):  # an undefined quantity is NaN, and leaves the others alone
        if not (derive or weigh):
            return _plain(primaries)
        means = primaries.weighted(weigh).means() if means is None else means
        values, linear = derive(means) if derive else (means, np.asarray)
        centre = linear(means[:, None, None])
        found = _plain(primaries.mapped((lambda x: linear(x) - centre) if weigh else linear).weighted(weigh))
    return Estimate(values, found.error, found.tau_int).where(np.isfinite(values) & np.isfinite(found.value))


def estimate_series(series: np.ndarray) -> Estimate:
    """The mean of a series [steps] or [chains, steps]."""
    replica = Replica({"series": np.atleast_2d(series).T}, {})
    return estimate(Primaries([replica], lambda blocks: (block["series"][None] for block in blocks)))[0]


def _plain(primaries: Primaries) -> Estimate:
    n, longest = primaries.n, max(replica.steps for replica in primaries.replicas)
    lags, limit = FIRST_LAGS, max(1, min(longest // 2 - 1, MAX_LAGS))
    while True:
        found = Fluctuations.of(primaries, min(lags, limit))
        tau, closed = _windowed_tau(found.rho, n)
        variance, freedom = found.gamma[:, 0] * (1 + 1 / n), max(1, found.bins - 1)
        binned = found.bin_squares * found.bins / freedom / (2 * n * variance)
        if lags >= limit or closed.all():
            break
        lags = int(np.fmax(2 * lags + 1, WINDOW_TAUS * binned[~closed].max()))
    # The window can cut off a faint, slow tail: a long run of rejections, or chains shorter than their memory.
    # A few large bins see it, noisily, so they overrule the window only by four of their own standard errors.
    tau = np.where(binned > np.where(closed, 1 + 4 * np.sqrt(2 / freedom), 1) * tau, binned, tau)
    error = np.sqrt(2 * tau * variance / n) if n > 1 else np.nan
    return Estimate(found.means, error, tau).where(np.isfinite(variance))


def _windowed_tau(rho: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """τ_int summed to the first window where its noise outweighs its truncation, and whether there is one."""
    windows = np.arange(1, rho.shape[1])
    partial = np.maximum(0.5 + np.cumsum(np.nan_to_num(rho[:, 1:]), 1), 0.5 + 1e-15)
    slowest = S / np.log((2 * partial + 1) / (2 * partial - 1))
    enough = np.exp(-windows / slowest) < slowest / np.sqrt(windows * n)
    closed = enough.any(1)
    index = np.where(closed, enough.argmax(1), len(windows) - 1)
    bias = (1 + (2 * index + 3) / n) / (1 + 1 / n)  # from subtracting a measured mean
    return partial[np.arange(len(rho)), index] * bias, closed
