import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import ar1

from lacnf_fast.analysis import gamma
from lacnf_fast.analysis.replica import Replica


def primaries(*series):
    replicas = [Replica({"x": each.T[..., None]}, {}) for each in series]
    return gamma.Primaries(replicas, lambda blocks: (block["x"] for block in blocks))


@pytest.mark.parametrize(("tau", "chains"), [(0.5, 1), (3, 1), (3, 64), (40, 4)])
def test_tau_and_the_error_are_those_of_ar1(tau, chains):
    n = 2**20
    found = gamma.estimate_series(ar1(tau, chains, n // chains, seed=1))
    noise = np.sqrt(4 * 10 * tau / n)  # of τ, relatively, for a window of 10 τ (Madras and Sokal)
    assert found.tau_int == pytest.approx(tau, rel=4 * noise)
    assert found.error == pytest.approx(np.sqrt(2 * tau / n), rel=2 * noise)


@pytest.mark.parametrize(("tau", "chains", "steps"), [(0.6, 1, 1000), (4, 1, 100_000), (30, 1, 100_000), (2, 8, 9000)])
def test_tau_and_the_error_are_those_of_pyerrors(tau, chains, steps):
    pyerrors = pytest.importorskip("pyerrors")
    series = ar1(tau, chains, steps, seed=2)
    theirs = pyerrors.Obs(list(series), [f"run|{i}" for i in range(chains)])
    theirs.gamma_method()
    ours = gamma.estimate_series(series)
    assert (ours.error, ours.tau_int) == pytest.approx((theirs.dvalue, theirs.e_tauint["run"]), rel=0.01)


@given(st.integers(1, 3), st.integers(2, 700), st.integers(2, 700), st.integers(1, 70))
def test_blocks_give_the_plain_sums_within_chains_about_the_common_mean(chains, steps, other_steps, lags):
    replicas = [ar1(2, chains, steps, seed=3), 1 + ar1(2, 2, other_steps, seed=4)]
    deltas = [row - np.concatenate(replicas, None).mean() for replica in replicas for row in replica]
    lags = min(lags, steps - 1)
    plain = [np.concatenate([row[t:] * row[: max(0, len(row) - t)] for row in deltas]).mean() for t in range(lags + 1)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gamma, "BLOCK_SAMPLES", 16)
        found = gamma.autocorrelation(primaries(*replicas), lags)
    np.testing.assert_allclose(found, plain / plain[0], atol=1e-12)  # float64 FFTs


def test_chains_shorter_than_their_memory_get_errors_from_their_scatter():
    pulls = [(found := gamma.estimate_series(ar1(200, 64, 16, seed))).value / found.error for seed in range(200)]
    assert np.std(pulls) == pytest.approx(1, abs=0.15)  # 3/√(2·200)


def test_a_faint_slow_mode_that_the_window_cuts_off_is_counted():
    series = ar1(0.5, 64, 2000, seed=5) + 0.05 * np.random.default_rng(6).normal(size=(64, 1))
    assert gamma.estimate_series(series).error == pytest.approx(0.055 / 8, rel=0.3)  # 3/√(2·64); the window sees 0.003


def test_constant_and_single_values_have_no_nan_tau():
    constant, single = gamma.estimate_series(np.ones(100)), gamma.estimate_series(np.ones(1))
    assert (constant.value, constant.error, constant.tau_int) == pytest.approx((1, 0, 0.5), abs=0.02)
    assert single.value == 1
    assert np.isnan(single.error)
