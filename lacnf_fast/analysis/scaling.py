"""How an autocorrelation time grows with the lattice."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from lacnf_fast.analysis.estimate import Estimate
from lacnf_fast.errors import InputError


def fit_z(sizes: ArrayLike, taus: ArrayLike, errors: ArrayLike | None = None) -> Estimate:
    """The exponent of τ = c L^z, from a straight line through log τ against log L.

    The error follows from `errors`, scaled up by √(χ²/dof) where a power law fits badly; without them, from the
    scatter about the line.
    """
    columns = [np.asarray(values, float) for values in (sizes, taus, taus if errors is None else errors)]
    if any(c.ndim != 1 or c.shape != columns[0].shape or not (np.isfinite(c) & (c > 0)).all() for c in columns):
        raise InputError("sizes, taus and errors must be lists of positive numbers, all of one length")
    if len(np.unique(columns[0])) < 2:
        raise InputError("a fit of z needs at least two different sizes")
    x, y, weights = np.log(columns[0]), np.log(columns[1]), columns[1] / columns[2]
    line, covariance = np.polyfit(x, y, 1, w=weights, cov="unscaled")
    misfit = np.square(weights * (y - np.polyval(line, x))).sum() / (len(x) - 2) if len(x) > 2 else np.nan
    return Estimate(line[0], np.sqrt(covariance[0, 0] * (misfit if errors is None else np.fmax(misfit, 1))))
