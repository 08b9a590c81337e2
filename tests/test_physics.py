"""Whole runs, with default settings and with the shipped models, against true values."""

import pytest
from oracles import REFERENCE, agrees, gaussian, pulls, quadrature, transfer_matrix

from lacnf_fast import FastSampler, Lattice, defaults

PAPER = [Lattice(L, lam) for L, lam in zip(range(8, 21, 2), (6.008, 5.55, 5.276, 5.113, 4.99, 4.89, 4.82), strict=True)]
# From the weights of several independently trained flows, in a first study of this model.
LOG_Z = {Lattice(8, 6.008): (15.987, 0.001), Lattice(16, 4.99): (84.286, 0.001), Lattice(32, 4.572): (382.379, 0.002)}


def run(lattice, n, method="auto", **options):
    return FastSampler(lattice, seed=1, **options).run(n, method)


@pytest.mark.parametrize("lattice", REFERENCE, ids=str)
def test_the_default_is_right_in_every_reference_case(lattice):
    found = run(lattice, max(8000, 2**26 // lattice.sites))
    assert found.method == "flow" or lattice.sites > 64**2
    assert agrees(found.observables, REFERENCE[lattice] | ({"log_z": LOG_Z[lattice]} if lattice in LOG_Z else {}))


def test_the_comparison_notices_a_coupling_that_is_off_by_half_a_percent():
    assert not agrees(run(Lattice(16, 4.99 * 1.005), 2**18).observables, REFERENCE[Lattice(16, 4.99)])


@pytest.mark.parametrize("lattice", PAPER, ids=str)
@pytest.mark.parametrize(
    ("model", "symmetrize", "n"), [("slice", False, 5000), ("slice", True, 2000), (None, True, 20_000)]
)
def test_the_papers_line_is_right_with_either_flow(lattice, model, symmetrize, n):
    assert agrees(run(lattice, n, model=model, symmetrize=symmetrize).observables, REFERENCE[lattice])


@pytest.mark.parametrize(
    ("lattice", "model", "acceptance", "ess"),
    [
        *((lattice, None, 0.92, 0.98) for lattice in PAPER[:5]),
        *((lattice, "site", 0.92, 0.98) for lattice in PAPER),
        (Lattice(32, 4.572), "site", 0.87, 0.95),
        (Lattice(64, 4.398), "site", 0.70, 0.75),
        (Lattice(32, 4.572), None, 0.82, 0.90),
        (Lattice(64, 4.398), None, 0.60, 0.55),
        (Lattice(128, 4.32), "site-large", 0.40, 0),
        (Lattice(16, 4.99), "slice", 0.50, 0),
    ],
    ids=str,
)
def test_the_shipped_models_are_as_good_as_promised(lattice, model, acceptance, ess):
    found = run(lattice, 10_000 if model == "slice" or lattice.sites > 64**2 else 40_000, model=model, resample=False)
    assert found.acceptance >= acceptance
    assert found.ess >= ess


@pytest.mark.parametrize(
    ("lattice", "oracle"),
    [
        (Lattice(2, 5), quadrature),
        (Lattice(8, 0, 0.4), gaussian),
        (Lattice((6, 9), 0, 0.1, "open"), gaussian),
        (Lattice((24,), 1, -2), transfer_matrix),
        (Lattice((4, 4, 4), 0, 0.5), gaussian),
        (Lattice((3, 3, 3, 3), 0, 0.5), gaussian),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_a_tuned_flow_gives_the_exact_solutions(lattice, oracle):
    found = run(lattice, 100_000)
    assert found.method == "flow"
    assert "log_z" in pulls(found.observables, truth := oracle(lattice))
    assert agrees(found.observables, truth)


@pytest.mark.parametrize("lattice", [Lattice.hopping((4, 4, 4), 0.18, 1.1), Lattice((3, 3, 3, 3), 3, -5)], ids=str)
def test_the_flow_matches_hmc_in_three_and_four_dimensions(lattice, monkeypatch):
    monkeypatch.setattr(defaults, "justified_steps", lambda *_: 256)
    hmc = run(lattice, 100_000, "hmc").observables
    truth = {name: (hmc[name].value, hmc[name].error) for name in ("abs_m", "phi2", "energy", "chi2", "binder")}
    assert agrees(run(lattice, 100_000, "flow").observables, truth)


@pytest.mark.parametrize(
    ("lattice", "published"),
    [
        (Lattice(8, 8), {"chi2": (0.75, 0.01)}),  # Albergo et al., arXiv:2101.08176
        (Lattice(32, 0.5, -0.7), {"action_density": (0.359, 0.001), "abs_m": (0.307, 0.005)}),  # D. Schaich's 2d_phi4
    ],
    ids=["Albergo", "Schaich"],
)
def test_published_values(lattice, published):
    assert agrees(run(lattice, 50_000).observables, published)
