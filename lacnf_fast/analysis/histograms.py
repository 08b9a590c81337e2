"""Block means and histograms of a run's series, for its figures, in memory that does not grow with the run."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lacnf_fast.analysis.series import Series

BATCHES = 32


def block_means(series: Series, name: str, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean over all chains of each `size` steps, and the number of samples in it."""
    sums, counts = np.zeros((2, -(-series.steps // size)))
    for _, _, step, values in series.blocks(name):
        block = np.arange(step, step + len(values)) // size
        sums += np.bincount(block, values.sum(1), len(sums))
        counts += np.bincount(block, minlength=len(sums)) * values.shape[1]
    return sums / counts, counts


def finite(series: Series, name: str) -> Iterator[np.ndarray]:
    """The finite values, in pieces that are never empty."""
    return filter(len, (values[np.isfinite(values)] for *_, values in series.blocks(name)))


def shares(series: Series, name: str, reach: float, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """The share of the samples in equal bins from −`reach` to `reach`, which hold them all, and its error.

    Batches are whole chains where there are enough, and else long pieces of them, so they are nearly independent.
    """
    pieces = -(-BATCHES // series.chains)
    counts = np.zeros((series.chains * pieces, bins))
    for replica, chain, step, values in series.blocks(name):
        piece = np.arange(step, step + len(values))[:, None] * pieces // replica.steps
        batch = (chain + np.arange(replica.chains)) * pieces + piece
        np.add.at(counts.ravel(), batch * bins + ((values / reach + 1) * (bins / 2)).astype(int).clip(0, bins - 1), 1.0)
    counts, n = counts[counts.any(1)], counts.sum()
    share = counts.sum(0) / n
    scatter = np.square(counts - counts.sum(1, keepdims=True) * share).sum(0) * len(counts) / max(len(counts) - 1, 1)
    return share, np.sqrt(scatter) / n
