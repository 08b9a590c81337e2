import multiprocessing

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lacnf_fast import FastSampler, Lattice, defaults
from lacnf_fast.flows.weights import digest
from lacnf_fast.storage.models import load_model
from lacnf_fast.training.quality import Probe

FAR = Lattice(6, 0.75, -1)  # no shipped model is good here


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LACNF_CACHE", str(tmp_path))
    monkeypatch.setattr(defaults, "justified_steps", lambda lattice, n, trained: 128 * n)
    return tmp_path


def plan(n=1, lattice=FAR, insist=False, threads=1):
    return defaults.plan_run(lattice, n, "auto", threads, insist, progress=False)


@given(st.integers(4, 64), st.floats(1, 2), st.booleans(), st.floats(4, 9))
def test_the_shipped_range_needs_no_training(short, aspect, tall, lam):
    lattice = Lattice((short, int(short * aspect))[:: 1 if tall else -1], lam)
    name, flow = plan(lattice=lattice)
    assert name == defaults.shipped_for(lattice)
    assert Probe([lattice], 2**20, 0, torch.device("cpu"), 2)(flow).acceptance > 0.55


def test_a_tuned_model_is_cached_and_a_damaged_entry_is_remade_the_same(cache, monkeypatch):
    name, flow = plan()
    (entry,) = cache.glob("*/*")
    assert name == "tuned-128"
    with monkeypatch.context() as patch:
        patch.setattr(defaults, "train", None)
        assert digest(plan()[1]) == digest(plan(n=4)[1]) == digest(flow)  # good enough for a longer run too
    entry.write_bytes(entry.read_bytes()[:1000])
    assert digest(plan(threads=2)[1]) == digest(load_model(entry)) == digest(flow)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_may_race_for_an_entry(cache):
    racers = [multiprocessing.get_context("fork").Process(target=FastSampler(FAR).run, args=(1,)) for _ in range(2)]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    (entry,) = cache.glob("*/*")
    assert [racer.exitcode for racer in racers] == [0, 0]
    assert load_model(entry).kind == "site"


def test_a_cache_that_cannot_be_written_stops_nothing(cache, monkeypatch):
    (cache / "file").touch()
    monkeypatch.setenv("LACNF_CACHE", str(cache / "file"))
    assert plan()[0] == "tuned-128"


def test_where_no_flow_serves_the_cluster_update_runs_unless_the_flow_is_asked_for(cache):
    assert plan(lattice=Lattice(256, 4.3)) is None
    ising_like = Lattice.hopping(8, kappa=0.2, lam=40)
    assert plan(lattice=ising_like) is None
    assert plan(lattice=ising_like, insist=True) is not None


def test_longer_runs_justify_more_steps():
    steps = [defaults.justified_steps(Lattice(16, 1), n, trained=True) for n in (1, 10**5, 10**8, 10**12)]
    assert defaults.FEWEST_STEPS <= steps[0] == steps[1] < steps[2] < steps[3] == defaults.MOST_STEPS
