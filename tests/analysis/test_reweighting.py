import numpy as np
import pytest
from oracles import agrees, free_field, pulls
from toys import FREE, GaussianFlow

from lacnf_fast import FastSampler, InputError, Lattice, find_coupling


@pytest.mark.parametrize("resample", [False, True])
def test_reweighted_errors_cover_the_free_field_at_another_mass(resample):
    sampler, truth = (
        FastSampler(FREE, GaussianFlow(width=1.03), seed=1, resample=resample),
        free_field(Lattice(6, 0, 0.62)),
    )
    runs = [sampler.run(2000) for _ in range(100)]
    found = [pulls(run.reweight(m2=0.62), truth) for run in runs]
    for name in truth:
        assert np.sqrt(np.mean([each[name] ** 2 for each in found])) == pytest.approx(1, abs=0.25), name  # 3.5/√200
    assert not agrees(runs[0].observables, truth)


@pytest.mark.parametrize(
    ("here", "change", "there"),
    [
        (Lattice(8, 6.0), {"lam": 5.8, "m2": -3.95}, Lattice(8, 5.8, -3.95)),
        (Lattice.hopping(6, 0.27, 0.1), {"kappa": 0.275}, Lattice.hopping(6, 0.275, 0.1)),
        (Lattice.halved(6, -1, 6, "open"), {"g": 6.5}, Lattice.halved(6, -1, 6.5, "open")),
    ],
)
def test_reweighting_agrees_with_a_run_there(here, change, there):
    own = {"corner": lambda phi: phi[:, 0, 0] ** 2}
    run, direct = (FastSampler(lattice, seed=2).run(50_000, "cluster", measure=own) for lattice in (here, there))
    truth = {name: (found.value, found.error) for name, found in direct.observables.items()}
    assert run.reweight(**change).keys() == truth.keys()
    assert agrees(run.reweight(**change), truth)
    assert not agrees(run.observables, truth)


@pytest.mark.parametrize(
    ("change", "cause"), [({"lam": 4}, "overlap"), ({"lam": -1}, "negative"), ({"g": 1}, "m2, lam")]
)
def test_distant_and_invalid_couplings_are_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        FastSampler(Lattice(8, 6.0), seed=3).run(5000, "cluster").reweight(**change)


@pytest.mark.parametrize("start", [Lattice(8, 2.0), Lattice(8, 40.0)], ids=str)
def test_the_coupling_for_a_pole_mass_is_found_from_afar(start):
    found = find_coupling(start, 3.9488, n=100_000, method="cluster", seed=4)  # the reference at λ = 6.008
    assert found.lattice.lam == pytest.approx(found.coupling.value)
    assert abs(found.coupling.value - 6.008) < 4 * found.coupling.error < 0.1


def test_kappa_is_what_moves_in_the_hopping_convention():
    found = find_coupling(Lattice.hopping(8, 0.2, 0.5), 3, n=50_000, method="cluster", seed=5)
    assert (found.name, found.lattice.couplings["lam"]) == ("kappa", 0.5)
    mass = FastSampler(found.lattice, seed=6).run(50_000, "cluster").observables["pole_mass_L"]
    assert abs(mass.value - 3) < 4 * np.sqrt(2) * mass.error  # the search had an error of the same size


def test_a_search_on_an_open_lattice_is_refused():
    with pytest.raises(InputError, match="periodic"):
        find_coupling(Lattice(8, 5, boundary="open"))
