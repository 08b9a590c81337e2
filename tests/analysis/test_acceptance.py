import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from toys import run_of

from lacnf_fast import InputError, fit_z
from lacnf_fast.analysis import replica


@given(st.lists(st.booleans(), min_size=1, max_size=60))
def test_rho_acc_is_the_share_of_rejected_windows(accepted):
    n = len(accepted)
    shares = [np.mean([not any(accepted[i : i + tau]) for i in range(n - tau + 1)]) for tau in range(1, n + 1)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replica, "BLOCK_SAMPLES", 7)
        run = run_of(accepted)
        assert run.rho_acc() == pytest.approx([1, *np.trim_zeros(shares, "b")])
        assert (run.tau_acc, run.acceptance) == pytest.approx((0.5 + sum(shares), np.mean(accepted)))


def test_tau_acc_of_independent_rejections_is_geometric_within_its_error():
    runs = [run_of(np.random.default_rng(seed).random(5000) < 0.4) for seed in range(100)]
    pulls = [(run.tau_acc - (0.5 + 0.6 / 0.4)) / run.tau_acc_error for run in runs]
    assert np.sqrt(np.mean(np.square(pulls))) == pytest.approx(1, abs=0.25)  # 3.5/√(2·100)


def test_ess_survives_huge_and_vanishing_weights():
    log_w = 5000 + np.linspace(0, 3, 50_000)
    log_w[:20_000] = -np.inf
    run = run_of(np.ones(len(log_w)), log_w)
    assert run.ess == pytest.approx(np.exp(2 * logsumexp(log_w) - logsumexp(2 * log_w)) / len(log_w))
    assert run.as_dict()["nonfinite"] == 20_000


def test_a_chain_with_no_finite_proposal_still_describes_itself():
    summary = json.loads(json.dumps(run_of(np.zeros(100), -np.inf).as_dict()))
    assert (summary["ess"], summary["acceptance"], summary["observables"]) == (0, 0, None)


def test_z_is_fitted_against_log_l():
    sizes = np.arange(8, 21, 2)
    assert fit_z(sizes, [26.8, 48.2, 52.4, 45.7, 69.5, 76.8, 82.2]).value == pytest.approx(1.10, abs=0.005)  # Model 3
    noise = 0.05 * np.random.default_rng(1).normal(size=(300, len(sizes)))
    fits = [fit_z(sizes, tau, 0.05 * tau) for tau in 2 * sizes**0.7 * np.exp(noise)]
    assert 0.8 < np.std([(fit.value - 0.7) / fit.error for fit in fits]) < 1.1  # errors are only ever scaled up


@pytest.mark.parametrize(("sizes", "taus"), [([8], [1]), ([8, 8], [1, 2]), ([8, 16], [1, 0]), ([8, 16], [1])])
def test_an_impossible_fit_is_refused(sizes, taus):
    with pytest.raises(InputError):
        fit_z(sizes, taus)
