import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import ar1

from lacnf_fast.analysis import gamma, primaries
from lacnf_fast.analysis.fluctuations import Fluctuations
from lacnf_fast.analysis.replica import Replica


def primaries_of(*series):
    replicas = [Replica({"x": each.T}, {}) for each in series]
    return primaries.Primaries(replicas, lambda blocks: (block["x"][None] for block in blocks))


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


@given(st.integers(1, 5), st.integers(2, 1500), st.integers(2, 700), st.integers(1, 70) | st.integers(250, 300))
def test_blocks_give_the_plain_sums_within_chains_about_the_common_mean(chains, steps, other_steps, lags):
    replicas = [1000 + ar1(2, chains, steps, seed=3), 1001 + ar1(2, 2, other_steps, seed=4)]
    mean, n = np.concatenate(replicas, None).mean(), chains * steps + 2 * other_steps
    deltas = [row - mean for replica in replicas for row in replica]
    lags = min(lags, steps - 1)
    plain = [np.concatenate([row[t:] * row[: max(0, len(row) - t)] for row in deltas]).mean() for t in range(lags + 1)]
    bins = [np.bincount(np.arange(len(x)) * min(len(x), -(-32 * len(x) // n)) // len(x), x) for x in deltas]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(primaries, "BLOCK_SAMPLES", 16)
        found = Fluctuations.of(primaries_of(*replicas), lags)
    np.testing.assert_allclose(found.gamma[0], plain, atol=1e-11)  # float64, on values of 1000
    assert (*found.means, *found.bin_squares) == pytest.approx((mean, np.square(np.concatenate(bins)).sum()), rel=1e-10)
    assert found.bins == sum(map(len, bins))


@pytest.mark.parametrize("tau", [2, 30, 400])
def test_the_result_does_not_depend_on_how_many_lags_are_tried_first(tau, monkeypatch):
    series = ar1(tau, 2, 30_000, seed=7)
    found = gamma.estimate_series(series).as_dict()
    monkeypatch.setattr(gamma, "FIRST_LAGS", gamma.MAX_LAGS)
    assert found == pytest.approx(gamma.estimate_series(series).as_dict(), rel=1e-12)  # float64


def test_a_first_sample_far_from_the_rest_costs_few_digits():
    series = ar1(2, 1, 32_000, seed=8)[0]
    series[0] = 1000
    forwards, backwards = (gamma.estimate_series(x).as_dict() for x in (series, series[::-1]))
    assert forwards == pytest.approx(backwards, rel=1e-8)  # n times the rounding of float64 sums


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
