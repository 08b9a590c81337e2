import pickle
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import REFERENCE, agrees, free_field
from toys import FREE, GaussianFlow

from lacnf_fast import FastSampler, InputError, Lattice, Run
from lacnf_fast.analysis import correlators

CRITICAL = Lattice(8, lam=6.008)


@cache
def kept(lattice, n=12_800):
    return FastSampler(lattice, seed=1).run(n, "cluster", keep_fields=True)


def within(estimate, truth, errors=4.5):
    """At 4.5 errors, 200 components of a right estimate all pass in all but 1 run in 700."""
    return bool(np.all(np.abs(estimate.value - truth) <= errors * estimate.error))


def covariance(lattice):
    """⟨φφ′⟩ of a free field, [*shape, *shape]."""
    return torch.linalg.tensorinv(
        torch.autograd.functional.hessian(lattice.action, torch.zeros(lattice.shape).double()), lattice.ndim
    ).numpy()


@pytest.mark.parametrize(("shape", "m2"), [((8, 6), 0.3), ((9,), 0.1), ((5, 4, 3), 0.2)])
def test_correlators_are_those_of_the_free_field(shape, m2):
    run = kept(Lattice(shape, 0, m2))
    green = covariance(run.lattice)[(0,) * len(shape)]
    mixed = np.fft.fft(np.fft.ifftn(green), axis=0).real
    mass = np.arccosh(1 + m2 / 2)
    assert within(run.green(), green)
    assert not within(run.green(), 1.2 * green)
    assert within(run.momentum_correlators(), mixed)
    assert within(run.correlator(), mixed.reshape(len(mixed), -1)[:, 0])
    assert within(run.effective_mass()[1:], mass)
    assert np.isnan(run.effective_mass().value[0])
    assert agrees(run.observables, {"pole_mass_L": (mass * shape[-1], 0), "xi": (m2**-0.5, 0), "binder": (0, 0)})


def test_correlators_of_an_open_lattice_do_not_wrap_around():
    run = kept(Lattice((4, 3), 0, 0.1, "open"))
    pairs = covariance(run.lattice)
    green = np.zeros((7, 5))
    for t, x, u, y in np.ndindex(pairs.shape):
        green[u - t, y - x] += pairs[t, x, u, y] / 12
    assert within(run.green(), green)
    assert within(run.correlator(), green[:4].sum(1) / 3)
    assert run.green().value.sum() == pytest.approx(run.observables["chi2"].value, rel=1e-5)  # fp32 slice sums
    assert not {"pole_mass_L", "xi"} & run.observables.keys()
    with pytest.raises(InputError, match="periodic"):
        run.effective_mass()


def test_derived_errors_match_numerical_linearization():
    def moments(phi):
        slices = phi.double().sum(2)
        return {"m4": phi.mean((1, 2)) ** 4} | {f"c{t}": (slices * slices.roll(t, 1)).mean(1) for t in range(8)}

    def mass(mean):
        return 8 * np.mean(
            [np.arccosh((mean[f"c{t - 1}"] + mean[f"c{t + 1}"]) / 2 / mean[f"c{t}"]) for t in range(2, 7)]
        )

    def xi(mean):
        lowest = sum(mean[f"c{t}"] * np.cos(np.pi * t / 4) for t in range(8)) / 8
        return np.sqrt(mean["chi2"] / lowest - 1) / (2 * np.sin(np.pi / 8))

    run = FastSampler(CRITICAL, seed=2).run(20_000, "cluster", measure=moments)
    formulas = {"binder": lambda mean: 1 - mean["m4"] / 3 / (mean["chi2"] / 64) ** 2, "pole_mass_L": mass, "xi": xi}
    for name, formula in formulas.items():
        assert run.derive(formula).as_dict() == pytest.approx(run.observables[name].as_dict(), rel=0.002)  # fp32
    middle = run.derive(lambda mean: np.arccosh((mean["c1"] + mean["c3"]) / 2 / mean["c2"]))
    assert run.effective_mass()[2].as_dict() == pytest.approx(middle.as_dict(), rel=0.01)


def test_noise_leaves_the_pole_mass_undefined_and_keeps_the_rest():
    run = FastSampler(long := Lattice((32, 8), 5.5), seed=3).run(5000, "cluster")
    summary = run.as_dict()
    assert summary["observables"]["pole_mass_L"] == {"value": None, "error": None, "tau_int": None}
    assert "pole_mass_L is undefined" in summary["notes"][0]
    assert np.isfinite(run.effective_mass().value[1])
    assert np.isnan(run.effective_mass().value[16])
    assert agrees(run.observables, REFERENCE[long])


def test_an_observable_of_the_user_gets_the_same_errors():
    def square(phi):
        return phi.square_().mean((1, 2))  # in place, which must not spoil the fields

    during = FastSampler(CRITICAL, seed=1).run(12_800, "cluster", keep_fields=True, measure=square)
    for found in (during.observables["square"], kept(CRITICAL).measure(square)):
        assert found.as_dict() == pytest.approx(during.observables["phi2"].as_dict(), rel=1e-5)  # fp32
    assert np.array_equal(during.fields, kept(CRITICAL).fields)
    assert kept(CRITICAL).measure(lambda phi: phi.numpy()[:, :2] > 0).value.shape == (2, 8)


@pytest.mark.parametrize(
    ("measure", "cause"),
    [(3, "function"), (torch.mean, "a row for each"), ({"chi2": abs}, "standard"), (torch.fft.fft2, "real")],
)
def test_a_bad_observable_is_refused(measure, cause):
    with pytest.raises(InputError, match=cause):
        FastSampler(CRITICAL).run(100, "cluster", measure=measure)


def test_what_needs_fields_says_so():
    with pytest.raises(InputError, match="keep_fields"):
        FastSampler(CRITICAL).run(100, "cluster").green()


@pytest.mark.parametrize(
    "convert", [np.float16, np.longdouble, lambda x: x.astype(">f8"), lambda x: torch.tensor(x).bfloat16()]
)
def test_fields_of_any_float_type_make_a_run(convert):
    fields = kept(CRITICAL).fields.reshape(-1, 8, 8)[:3000]
    run = Run.from_fields(CRITICAL, convert(fields))
    assert agrees(run.observables, REFERENCE[CRITICAL])
    assert run.green().value[0, 0] == pytest.approx(np.square(fields).mean(), rel=1e-3)  # bf16 rounding averages out
    assert (run.method, run.acceptance, run.tau_acc, run.seconds) == ("external", None, None, None)


@pytest.mark.parametrize(
    "fields", [np.zeros((9, 8, 7)), np.zeros((0, 8, 8)), np.zeros((9, 8, 8), int), np.full((9, 8, 8), np.nan)]
)
def test_unusable_fields_are_refused_by_name(fields):
    with pytest.raises(InputError, match=r"theirs\.npy"):
        Run.from_fields(CRITICAL, fields, "theirs.npy")


def test_replicas_of_different_lengths_combine():
    runs = [FastSampler(FREE, GaussianFlow(width=1.03), seed=seed).run(n) for seed, n in ((1, 10_000), (2, 30_000))]
    both = pickle.loads(pickle.dumps(Run.combine(runs)))
    values, errors = np.transpose([(run.observables["phi2"].value, run.observables["phi2"].error) for run in runs])
    assert both.observables["phi2"].value == pytest.approx(values @ [0.25, 0.75])
    assert both.observables["phi2"].error == pytest.approx(np.hypot(*errors * [0.25, 0.75]), rel=0.03)  # the windows
    assert agrees(both.observables, free_field(FREE))
    assert (both.n, np.isnan(both.series["chi2"]).sum(1).tolist()) == (40_000, [20_000, 0])


def test_what_is_no_replica_is_refused():
    fields = kept(CRITICAL).fields[0]
    pairs = {
        "same seed": [kept(CRITICAL), kept(CRITICAL, 6400)],
        "same fields": [Run.from_fields(CRITICAL, fields), Run.from_fields(CRITICAL, fields[:100])],
        "different lattices": [kept(CRITICAL), kept(FREE)],
        "resampled": [FastSampler(FREE, GaussianFlow(), resample=each).run(100) for each in (False, True)],
        "different methods": [kept(CRITICAL), Run.from_fields(CRITICAL, fields)],
    }
    for cause, runs in pairs.items():
        with pytest.raises(InputError, match=cause):
            Run.combine(runs)


@pytest.mark.parametrize("resample", [False, True])
def test_a_resampled_run_does_not_pass_for_metropolis_hastings(resample):
    run = FastSampler(FREE, GaussianFlow(width=1.03), seed=1, resample=resample).run(1000)
    page = run._repr_html_()
    assert run.as_dict()["resampled"] == ("flow, resampled" in page) == ("of steps move" in page) == resample


@given(st.lists(st.integers(2, 5), min_size=1, max_size=4), st.sampled_from(["periodic", "open"]))
def test_correlators_of_fields_are_the_plain_sums(shape, boundary):
    lattice, axes = Lattice(shape, 1, boundary=boundary), tuple(range(1, len(shape) + 1))
    fields = np.random.default_rng(1).normal(size=(5, *shape))
    replicas = Run.from_fields(lattice, fields).replicas
    padded = fields if lattice.periodic else np.pad(fields, [(0, 0), *((0, extent - 1) for extent in shape)])
    plain = [(padded * np.roll(padded, r, axes)).sum() / fields.size for r in np.ndindex(padded.shape[1:])]
    plain = np.reshape(plain, padded.shape[1:])
    np.testing.assert_allclose(correlators.green(lattice, replicas).value, plain, atol=1e-13)  # float64
    if lattice.periodic:
        mixed = np.fft.fft(np.fft.ifftn(plain), axis=0).real
        np.testing.assert_allclose(correlators.momentum_correlators(lattice, replicas).value, mixed, atol=1e-13)


def test_a_notebook_shows_names_as_text():
    page = FastSampler(CRITICAL, seed=1).run(6400, "cluster", measure={"<b>": lambda phi: phi[:, 0, 0]})._repr_html_()
    assert "<td>&lt;b&gt;</td>" in page
    assert "<b>" not in page
