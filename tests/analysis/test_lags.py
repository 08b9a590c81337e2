import numpy as np
import pytest

from lacnf_fast import _lags
from lacnf_fast.analysis.lags import MAX_DIRECT, along_chains, within_samples


@pytest.mark.parametrize(("lags", "steps"), [(1, 1), (5, 70), (63, 2100), (64, 33), (MAX_DIRECT + 1, 700)])
def test_products_along_chains_match_the_reference(isa, lags, steps):
    x = np.random.default_rng(1).normal(size=(2, 3, lags + steps + 5))
    x[..., lags + steps :] = np.nan
    plain = [(x[..., lags : lags + steps] * x[..., lags - t : lags - t + steps]).sum((1, 2)) for t in range(lags + 1)]
    np.testing.assert_allclose(along_chains(x, lags, steps).T, plain, rtol=1e-13, atol=1e-11)  # float64


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("length", [2, 5, 16, 27, 2 * MAX_DIRECT + 3])
def test_products_within_samples_match_the_reference(isa, length, periodic):
    x = np.random.default_rng(2).normal(size=(7, 3, length)).astype(np.float32)
    lags, padded = length // 2 if periodic else length - 1, np.pad(x.astype(float), [(0, 0), (0, 0), (0, length)])
    whole = padded[..., :length] if periodic else padded
    plain = [(whole * np.roll(whole, t, -1)).sum(-1) for t in range(lags + 1)]
    np.testing.assert_allclose(within_samples(x, lags, periodic), plain, rtol=1e-13, atol=1e-12)  # float64


def test_the_kernels_refuse_more_lags_than_their_data_hold():
    with pytest.raises(ValueError, match="too short"):
        _lags.along("baseline", np.zeros((1, 1, 8)), 5, np.zeros((1, 5)))
    with pytest.raises(ValueError, match="too short"):
        _lags.within("baseline", np.zeros((1, 4), np.float32), True, np.zeros((5, 1)))
