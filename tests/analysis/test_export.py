import sys

import numpy as np
import pytest
from toys import FREE, GaussianFlow

from lacnf_fast import FastSampler, Lattice, Run, UnsoundChainError


def cluster(n, seed):
    sampler = FastSampler(Lattice(6, lam=5.3), seed=seed, threads=1)
    return sampler.run(n, "cluster", measure={"corner": lambda phi: phi[:, 0, :2] ** 2})


@pytest.fixture(scope="module", params=["flow", "unequal replicas"])
def run(request):
    if request.param == "flow":
        return FastSampler(FREE, GaussianFlow(m2=0.7), seed=1, threads=1).run(10_000, "flow")
    return Run.combine([cluster(12_800, 1), cluster(6400, 2)])


def test_pyerrors_finds_our_values_and_errors(run):
    pytest.importorskip("pyerrors")
    theirs, ours = run.to_pyerrors(), run.observables | {"correlator": run.correlator()}
    assert set(ours) - set(theirs) == {"pole_mass_L", "xi"}
    for name, found in theirs.items():
        for index in np.ndindex(np.shape(ours[name].value)):
            obs, estimate = (found[index[0]], ours[name][index]) if index else (found, ours[name])
            assert obs.value == pytest.approx(estimate.value, rel=1e-6), name  # slice sums are fp32
            assert obs.dvalue == pytest.approx(estimate.error, rel=0.01), name  # the two differ in bias corrections


def test_pyerrors_keeps_one_run_correlated_and_two_independent():
    pytest.importorskip("pyerrors")
    run = cluster(2048, 1)
    one, again, other = (each.to_pyerrors()["chi2"] for each in (run, run, cluster(2048, 2)))
    (nothing := one - again).gamma_method()
    (difference := one - other).gamma_method()
    assert nothing.dvalue == 0
    assert difference.dvalue == pytest.approx(np.hypot(one.dvalue, other.dvalue))


def test_pyerrors_gets_the_wide_errors_of_chains_that_cannot_mix():
    pytest.importorskip("pyerrors")
    run = FastSampler(Lattice((12,), lam=400, m2=-250), seed=1, threads=1).run(640, "metropolis")
    assert run.observables["chi2"].tau_int > 4
    assert run.to_pyerrors()["chi2"].dvalue > 0.99 * run.observables["chi2"].error


def test_arviz_sees_the_chains_and_our_effective_sample_size(run):
    arviz = pytest.importorskip("arviz")
    tree, steps = run.to_arviz(), min(replica.steps for replica in run.replicas)
    np.testing.assert_array_equal(tree.posterior["chi2"], run.series["chi2"][:, :steps])
    assert tree.posterior["chi2"].dims == ("chain", "draw")
    assert {"accepted", "lp"} <= set(tree.sample_stats)
    ess = float(arviz.ess(tree, var_names="phi2", method="mean")["phi2"])
    assert ess == pytest.approx(run.chains * steps / (2 * run.observables["phi2"].tau_int), rel=0.2)  # each to 6%


def test_an_unsound_run_goes_to_arviz_for_diagnosis_but_not_to_pyerrors():
    pytest.importorskip("arviz"), pytest.importorskip("pyerrors")
    stuck = Run.from_fields(FREE, np.ones((100, *FREE.shape)))
    assert stuck.to_arviz().attrs["sound"] == 0
    with pytest.raises(UnsoundChainError):
        stuck.to_pyerrors()


@pytest.mark.parametrize("package", ["arviz", "pyerrors"])
def test_a_missing_package_is_named_with_its_extra(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=rf"lacnf-fast\[{package}\]"):
        getattr(cluster(640, 1), f"to_{package}")()
