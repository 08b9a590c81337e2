"""Σ x(i) x(i − t) for t = 0 … lags: summed natively for a few lags, and by FFT for many."""

from __future__ import annotations

import numpy as np

from lacnf_fast import _lags, native

MAX_DIRECT = 255  # about where the FFT becomes the faster
FFT_VALUES = 2**18  # bounds the temporaries


def along_chains(x: np.ndarray, lags: int, steps: int) -> np.ndarray:
    """float64 [m, chains, ·] → [m, lags + 1], over the chains and the `steps` values i after the first `lags`."""
    products = np.empty((len(x), lags + 1))
    if lags <= MAX_DIRECT:
        _lags.along(native.instruction_set(), x, steps, products)
        return products
    points = _fast_size(lags + steps)
    group = max(1, FFT_VALUES // (points * x.shape[1]))
    for start in range(0, len(x), group):
        part = x[start : start + group, :, : lags + steps]
        cross = (np.fft.rfft(part, points) * np.fft.rfft(part[..., lags:], points).conj()).sum(1)
        products[start : start + group] = np.fft.irfft(cross, points)[:, lags::-1]
    return products


def within_samples(x: np.ndarray, lags: int, periodic: bool) -> np.ndarray:
    """float32 [..., T] → float64 [lags + 1, ...]"""
    length = x.shape[-1]
    if lags > MAX_DIRECT:
        points = length if periodic else _fast_size(length + lags)
        products = np.fft.irfft(squared(np.fft.rfft(x.astype(np.float64), points)), points)
        return np.moveaxis(products[..., : lags + 1], -1, 0)
    products = np.empty((lags + 1, *x.shape[:-1]))
    _lags.within(native.instruction_set(), np.ascontiguousarray(x, np.float32).reshape(-1, length), periodic, products)
    return products


def squared(modes: np.ndarray) -> np.ndarray:
    return modes.real**2 + modes.imag**2


def _fast_size(least: int) -> int:
    """A power of two, times 4 to 8."""
    unit = 1 << max(0, least.bit_length() - 3)
    return -(-least // unit) * unit
