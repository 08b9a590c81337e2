import time
from dataclasses import replace
from functools import cache

import numpy as np
import oracles
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array, csgraph

from lacnf_fast import InputError, Lattice, UnsoundChainError, native
from lacnf_fast.analysis.replica import Replica
from lacnf_fast.chains import classical_lanes, tuning
from lacnf_fast.chains.classical import METHODS, ClusterChain, Ensemble
from lacnf_fast.chains.classical_lanes import Lanes, Recipe
from lacnf_fast.chains.runner import run_chain
from lacnf_fast.run import Run
from lacnf_fast.streams import Streams

SMALL = Lattice(8, lam=6.008)
EXACT = {
    Lattice(2, lam=5): oracles.quadrature,
    Lattice(2, lam=1, m2=-5, boundary="open"): oracles.quadrature,
    Lattice((12,), lam=2, m2=-2): oracles.transfer_matrix,
    Lattice((7,), lam=1, m2=-3, boundary="open"): oracles.transfer_matrix,
    Lattice((70,), lam=0, m2=0.2): oracles.free_field,
    Lattice((3, 33), lam=0, m2=0.2): oracles.free_field,
    Lattice((2, 65), lam=0, m2=-0.7, boundary="open"): oracles.gaussian,
    Lattice((4, 2, 5), lam=0, m2=0.3): oracles.free_field,
    Lattice((3, 4, 3), lam=0, m2=-1, boundary="open"): oracles.gaussian,
    Lattice((3, 4, 2, 3), lam=0, m2=0.5): oracles.free_field,
    Lattice((2, 3, 3, 2), lam=0, m2=-2, boundary="open"): oracles.gaussian,
}

every_method = pytest.mark.parametrize("method", METHODS)
lattices = st.builds(
    Lattice,
    st.lists(st.integers(2, 4), max_size=3).flatmap(lambda rows: st.integers(2, 70).map(lambda last: (*rows, last))),
    lam=st.floats(0.5, 10),
    m2=st.floats(-5, 2),
    boundary=st.sampled_from(["periodic", "open"]),
)


@cache
def truth(lattice):
    return EXACT[lattice](lattice) if lattice in EXACT else oracles.REFERENCE[lattice]


def started(method, lattice, seed=1, threads=1):
    chain = METHODS[method](lattice, Streams(seed, lattice), threads)
    chain.start()
    return chain


def run_of(chain, steps, lattice=None):
    return Run(lattice or chain.lattice, [Replica(run_chain(chain, steps)[0], {"method": chain.method})])


def same(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


@every_method
@pytest.mark.parametrize("lattice", EXACT, ids=str)
def test_exact_values_are_reproduced(method, lattice):
    assert oracles.agrees(run_of(started(method, lattice), 500).observables, truth(lattice))


@every_method
@pytest.mark.parametrize("lattice", [lattice for lattice in oracles.REFERENCE if lattice.sites <= 256], ids=str)
def test_an_independent_program_is_reproduced(method, lattice):
    assert oracles.agrees(run_of(started(method, lattice), 200).observables, truth(lattice))


@pytest.mark.parametrize("lattice", [lattice for lattice in oracles.REFERENCE if lattice.sites > 256], ids=str)
def test_the_cluster_update_reproduces_it_on_large_lattices(lattice):
    assert oracles.agrees(run_of(started("cluster", lattice), 64).observables, truth(lattice))


@every_method
@pytest.mark.parametrize("error", [0, 0.02])
def test_each_instruction_set_is_right_and_a_slightly_wrong_coupling_is_seen(isa, method, error):
    observables = run_of(started(method, Lattice(8, lam=SMALL.lam * (1 + error))), 200).observables
    assert oracles.agrees(observables, truth(SMALL)) == (error == 0)


@pytest.mark.parametrize("thermalized", [True, False])
def test_the_first_step_is_in_equilibrium(thermalized):
    lattice = Lattice(32, lam=4.572)
    chain = started("cluster", lattice)
    if not thermalized:
        chain.lanes = Lanes(lattice, 1, chain.chains, 1)
    links = run_chain(chain, 1)[0]["sums"][0, :, 2] / (2 * lattice.sites)
    pull = (links.mean() - truth(lattice)["energy"][0]) / (links.std(ddof=1) / np.sqrt(len(links)))
    assert (abs(pull) < 4) == thermalized


@pytest.mark.parametrize("flips", [True, False])
def test_only_cluster_flips_cross_between_deep_wells(flips):
    lattice = Lattice((12,), lam=400, m2=-250)  # a barrier of 38, and a correlation length of 1.7
    lanes = Lanes(lattice, 1, 64, 1)
    chain = started("cluster", lattice)
    if not flips:
        chain.lanes, chain.recipe = lanes, replace(chain.recipe, flips=0)
        lanes.advance(chain.recipe, 100, {})
    assert oracles.agrees(run_of(chain, 500).observables, oracles.transfer_matrix(lattice)) == flips


@pytest.mark.parametrize("method", ["metropolis", "hmc"])
def test_a_method_that_cannot_cross_them_has_errors_that_say_so(method):
    lattice = Lattice((12,), lam=400, m2=-250)
    observables = run_of(started(method, lattice), 100).observables
    assert observables["chi2"].tau_int > 25
    assert oracles.agrees(observables, oracles.transfer_matrix(lattice))


@given(lattices, st.integers(0, 2**32))
def test_a_flip_takes_exactly_one_connected_domain_when_every_bond_is_certain(lattice, seed):
    lanes = Lanes(lattice, seed, 16, 1)
    lanes.phi[...] = before = np.random.default_rng(seed).choice([-9, 9], lanes.phi.shape, p=[0.35, 0.65])
    lanes.advance(Recipe(flips=1, seeds=1), 1, {})
    index = np.arange(lattice.sites).reshape(lattice.shape)
    kept = slice(None if lattice.periodic else -1)
    pairs = [(index.swapaxes(0, a)[kept], np.roll(index, -1, a).swapaxes(0, a)[kept]) for a in range(lattice.ndim)]
    links = np.concatenate([np.reshape(pair, (2, -1)) for pair in pairs], 1)
    for old, new in zip(before.reshape(16, -1), lanes.phi.reshape(16, -1), strict=True):
        bonds = links[:, old[links[0]] == old[links[1]]]
        graph = coo_array((np.ones(bonds.shape[1]), tuple(bonds)), shape=(lattice.sites,) * 2)
        domain = csgraph.connected_components(graph, directed=False)[1]
        np.testing.assert_array_equal(new, np.where(domain == domain[np.argmax(new != old)], -old, old))


@given(lattices)
def test_the_record_describes_its_fields(lattice):
    chain = ClusterChain(lattice, Streams(1, lattice), 1)
    chain.recipe = Recipe(sweeps=1, width=1, flips=1, seeds=3, trajectories=1, md_steps=2, step_size=0.05)
    record, _ = run_chain(chain, 2, keep_fields=True)
    fields = torch.from_numpy(record["fields"])
    rounding = 32 * 2**-24 * lattice.sites * max(fields.abs().max().item(), 1) ** 4  # fp32 sums of 32 terms
    np.testing.assert_allclose(record["sums"], lattice.sums(fields), atol=rounding, rtol=0)
    slices = fields.double().reshape(2, chain.chains, lattice.shape[0], -1).sum(-1)
    np.testing.assert_allclose(record["slices"], slices, atol=rounding, rtol=0)


@every_method
def test_both_signs_of_a_broken_phase_appear_in_every_chain(method):
    positive = run_of(started(method, Lattice(8, lam=1)), 100).series["m"] > 0
    assert (abs(positive.mean(1) - 0.5) < 0.25).all()  # 5 sigma


@every_method
def test_a_chain_does_not_depend_on_threads_blocks_or_a_restart(method, monkeypatch):
    monkeypatch.setattr(classical_lanes, "THREAD_WORK", 1)
    lattice = Lattice((5, 37), lam=5)
    whole = started(method, lattice).empty_record(7, fields=True)
    started(method, lattice).advance(whole)
    first = started(method, lattice, threads=3)
    pieces = first.empty_record(7, fields=True)
    first.advance({name: column[:3] for name, column in pieces.items()})
    state = first.state()
    first.advance(first.empty_record(2))
    second = METHODS[method](lattice, Streams(1, lattice), 2)
    second.restore(state)
    second.advance({name: column[3:] for name, column in pieces.items()})
    assert same(whole, pieces)
    assert second.parameters() == first.parameters()
    assert len(np.unique(whole["sums"][-1, :, 0])) == first.chains
    assert not same(whole, run_chain(started(method, lattice, seed=2), 7, keep_fields=True)[0])


@every_method
@pytest.mark.skipif("avx512" not in native.instruction_sets(), reason="needs two instruction sets that fuse")
def test_a_chain_does_not_depend_on_the_vector_width(method, monkeypatch):
    records = []
    for isa in ("avx2", "avx512"):
        monkeypatch.setenv("LACNF_ISA", isa)
        records.append(run_chain(started(method, Lattice((5, 37), lam=5)), 5, keep_fields=True)[0])
    assert same(*records)


@pytest.mark.parametrize("update", [{"sweeps": 10**9}, {"flips": 10**9}, {"trajectories": 1, "md_steps": 10**9}])
def test_ctrl_c_stops_a_step_that_would_take_hours_and_leaves_the_chains_as_they_were(update, ctrl_c):
    lanes = Lanes(Lattice(64, lam=4.4), 1, 64, 2)
    before = lanes.phi.copy()
    ctrl_c(0.1)
    began = time.thread_time()
    with pytest.raises(KeyboardInterrupt):
        lanes.advance(Recipe(width=1, seeds=1, step_size=0.1, **update), 1, {})
    assert time.thread_time() - began < 1
    np.testing.assert_array_equal(lanes.phi, before)


@pytest.mark.parametrize("many", [True, False])
def test_tiny_clusters_mix_only_because_many_flip_at_once(many):
    chain = started("cluster", Lattice((400,), lam=8000, m2=-1500))  # deep wells, weakly coupled
    if not many:
        chain.recipe = replace(chain.recipe, seeds=1)
    assert (run_of(chain, 100).observables["chi2"].tau_int < 2) == many


def test_flipping_one_cluster_at_a_time_is_exact_too(monkeypatch):
    monkeypatch.setattr(tuning, "FLIPPED_SHARE", 0)
    chain = started("cluster", SMALL)
    assert chain.recipe.seeds == 1
    assert oracles.agrees(run_of(chain, 500).observables, truth(SMALL))


def test_an_ensemble_is_right_repeatable_and_continues():
    ensemble = Ensemble(SMALL, key=3)
    fields = ensemble.draw(4001)
    assert (fields.shape, fields.dtype) == ((4001, 8, 8), np.float32)
    assert oracles.agrees(Run.from_fields(SMALL, fields).observables, truth(SMALL))
    np.testing.assert_array_equal(Ensemble(SMALL, key=3, threads=2).draw(5), fields[:5])
    assert not np.array_equal(ensemble.draw(5), fields[:5])


def test_a_slow_zero_mode_is_waited_for():
    lattice = Lattice(4, lam=0, m2=0.003)  # it takes about a thousand sweeps to spread out
    chi2 = np.concatenate([Ensemble(lattice, key).draw(16).sum((1, 2)) ** 2 / 16 for key in range(8)])
    assert chi2.mean() == pytest.approx(0.5 / lattice.m2, rel=4 * np.sqrt(2 / len(chi2)))  # 4 sigma


def test_what_cannot_be_thermalized_or_resolved_is_refused(monkeypatch):
    with pytest.raises(InputError, match="single precision"):
        Ensemble(Lattice(4, lam=1, m2=-1e6), 1)
    with pytest.raises(InputError, match="use the cluster method"):
        started("hmc", Lattice(8, lam=1e6, m2=-1e6))
    monkeypatch.setattr(tuning, "MAX_WINDOW_WORK", 0)
    with pytest.raises(UnsoundChainError, match="not thermalized"):
        Ensemble(Lattice(4, lam=0, m2=1e-9), 1)


def test_a_state_of_another_lattice_is_refused():
    with pytest.raises(InputError, match="shape"):
        started("cluster", SMALL).restore(started("cluster", Lattice(4, lam=6)).state())
