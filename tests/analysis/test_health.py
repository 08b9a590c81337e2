from functools import cache

import numpy as np
import pytest
from oracles import REFERENCE, agrees, free_field, pulls
from toys import FREE, GaussianFlow, OneSignFlow

from lacnf_fast import FastSampler, Lattice, Run, UnsoundChainError
from lacnf_fast.storage.models import new_flow

CRITICAL = Lattice(8, lam=6.008)


def failed(run):
    return {check.name for check in run.checks if not check.passed}


@cache
def cluster_fields():
    return FastSampler(CRITICAL, seed=1).run(64 * 400, "cluster", keep_fields=True).fields[0]


@pytest.mark.parametrize("method", ["flow", "cluster", "hmc", "metropolis"])
def test_error_bars_of_short_runs_cover_the_truth_and_raise_no_alarm(method):
    sampler = FastSampler(CRITICAL, backend="cpu", seed=1, threads=1)
    found = [pulls(sampler.run(1000, method).observables, REFERENCE[CRITICAL]) for _ in range(200)]
    for name in found[0]:
        sizes = np.abs([each[name] for each in found])
        sizes = sizes[np.isfinite(sizes)]  # noise may leave the pole mass undefined
        assert np.mean(sizes < 1) == pytest.approx(0.683, abs=0.115), name  # 3.5 binomial errors
        assert np.mean(sizes < 2) > 0.9, name  # 3.5 binomial errors below 0.954


def test_error_bars_of_a_resampled_chain_cover_the_truth_and_would_not_without_its_repeats():
    sampler, truth = FastSampler(FREE, GaussianFlow(width=1.12), seed=8, threads=1, resample=True), free_field(FREE)
    runs = [sampler.run(3000) for _ in range(100)]
    found = [pulls(run.observables, truth) for run in runs]
    for name in truth:
        assert np.sqrt(np.mean([each[name] ** 2 for each in found])) == pytest.approx(1, abs=0.25), name  # 3.5/√200
    naive = [(run.observables["phi2"].value - truth["phi2"][0]) / run.series["phi2"].std() for run in runs]
    assert np.sqrt(3000 * np.mean(np.square(naive))) > 1.25
    assert np.mean([bool(run.notes) for run in runs]) < 0.1  # the cluster samples predict no variance beyond that


@pytest.mark.parametrize("resample", [False, True])
@pytest.mark.parametrize("fault", [{"width": 0.8}, {"width": 1.3}, {"m2": 1}, {"m2": 2}, {"m2": 4}])
def test_a_poor_model_gives_the_right_values_or_none(fault, resample):
    sampler = FastSampler(FREE, GaussianFlow(**fault), seed=2, threads=1, resample=resample)
    runs = [sampler.run(2000) for _ in range(30)]
    assert all(agrees(run.observables, free_field(FREE)) for run in runs if run.sound)
    assert any(run.sound for run in runs) == (fault != {"m2": 4})


def test_without_the_cluster_samples_a_light_tailed_model_would_mislead():
    sampler = FastSampler(FREE, GaussianFlow(m2=2), seed=2, threads=1)
    blind = [Run(FREE, [type(r)(r.record, r.info) for r in sampler.run(2000).replicas]) for _ in range(30)]
    assert not all(agrees(run.observables, free_field(FREE)) for run in blind if run.sound)


@pytest.mark.parametrize("kind", ["site", "slice"])
@pytest.mark.parametrize("lattice", [Lattice(6, lam=5.3), Lattice(16, lam=3)], ids=str)
def test_an_untrained_model_gives_the_right_values_or_none(kind, lattice):
    run = FastSampler(lattice, new_flow(kind, {"ndim": 2} if kind == "site" else {"depth": 2}), seed=3).run(2000)
    assert not run.sound or agrees(run.observables, REFERENCE[lattice])


def test_a_model_from_a_distant_coupling_gives_the_right_values_or_none():
    run = FastSampler(broken := Lattice(16, lam=3), "slice", seed=4).run(3000)
    assert not run.sound or agrees(run.observables, REFERENCE[broken])


def test_a_model_of_one_sign_looks_perfect_but_gives_no_estimate():
    run = FastSampler(FREE, OneSignFlow(), seed=5).run(2000)
    assert run.ess == pytest.approx(1)
    assert "coverage" in failed(run)
    for read in (lambda: run.observables, run.correlator, run.effective_mass, lambda: run.reweight(m2=0.51)):
        with pytest.raises(UnsoundChainError, match=r"no estimates, since .*; use a model trained for this lattice"):
            read()
    assert run.series["chi2"].shape == (1, 2000)
    assert run.tau_acc >= 0.5


@pytest.mark.parametrize(("lie", "faults"), [(0, set()), (0.1, {"virial"})])
def test_a_log_q_that_is_not_the_density_breaks_an_identity(lie, faults):
    assert failed(FastSampler(FREE, GaussianFlow(lie=lie), seed=6).run(20_000)) == faults


@pytest.mark.parametrize("method", ["flow", "cluster"])
@pytest.mark.parametrize("n", [1, 2, 10])
def test_a_very_short_chain_is_refused(n, method):
    with pytest.raises(UnsoundChainError, match=r"too short.*take more steps"):
        _ = FastSampler(FREE, GaussianFlow(), seed=7).run(n, method).observables


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda fields: fields[:1].repeat(400, 0), "variation"),
        (lambda fields: fields[:8].repeat(50, 0), "length"),
        (lambda fields: 1.1 * fields, "virial"),
        (np.zeros_like, "variation"),
    ],
)
def test_bad_fields_from_elsewhere_are_refused(spoil, fault):
    assert Run.from_fields(CRITICAL, cluster_fields()).sound
    assert fault in failed(Run.from_fields(CRITICAL, spoil(cluster_fields())))
