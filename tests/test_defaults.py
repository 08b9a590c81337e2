import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from lacnf_fast import FastSampler, Lattice, defaults, pretrained
from lacnf_fast.flows.weights import digest
from lacnf_fast.storage.models import load_model
from lacnf_fast.training.quality import Probe, Quality

FAR = Lattice(6, 0.75, -1)  # no shipped model is good here
TAU_AT_55_PERCENT = 1.9  # <1/a> - 1/2 for log-normal weights, and an observable that is independent of them


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LACNF_CACHE", str(tmp_path))
    monkeypatch.setattr(defaults, "justified_steps", lambda lattice, n, *_: 128 * min(n, 4))
    return tmp_path


def plan(n=1, lattice=FAR, insist=False, threads=1, backend="cpu"):
    return defaults.plan_run(lattice, n, backend, threads, insist, progress=False)


def acceptance(flow, lattice):
    """From 512 fields, so within about 0.015."""
    return Probe([lattice], 512 * lattice.sites, 0, torch.device("cpu"), 2)(flow).acceptance


@given(st.integers(4, 64), st.floats(1, 2), st.booleans(), st.floats(4, 9))
@example(50, 2, False, 4.29)  # the weakest places
@example(50, 2, False, 4.3)
@example(45, 2, False, 4.35)
@example(45, 2, True, 4.35)
@example(64, 2, False, 4.4)
@example(64, 2, False, 4.25)
@example(64, 2, True, 4.29)
def test_the_shipped_range_needs_no_training(short, aspect, tall, lam):
    lattice = Lattice((short, int(short * aspect))[:: 1 if tall else -1], lam)
    name, flow = plan(lattice=lattice)
    assert name == defaults.shipped_for(lattice)
    if lattice.sites <= 72**2 or lam >= 4.4:
        assert acceptance(flow, lattice) > 0.55
    else:  # Metropolis–Hastings falls to 50% here, but the default chain must still do what that does at 55%
        assert FastSampler(lattice, seed=1).run(20_000).observables["chi2"].tau_int < TAU_AT_55_PERCENT


def test_a_gpu_runs_flows_that_the_cluster_update_beats_on_a_cpu(cache, monkeypatch):
    monkeypatch.setattr(defaults, "justified_steps", lambda *_: 0)
    monkeypatch.setattr(defaults, "Probe", lambda *_: lambda flow: Quality(acceptance=0.4, ess=0.24, spread=1))
    assert plan(lattice=Lattice(80, 4.3)) is None
    assert plan(lattice=Lattice(80, 4.3), backend="cuda")[0] in pretrained.names()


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
    # Beside a GPU, autograd refuses to run in a fork.
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "fork")
    racers = [context.Process(target=FastSampler(FAR, backend="cpu").run, args=(1,)) for _ in range(2)]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    (entry,) = cache.glob("*/*")
    assert [racer.exitcode for racer in racers] == [0, 0]
    assert load_model(entry).kind == "site"


def test_threads_that_share_a_sampler_tune_once(cache, monkeypatch):
    monkeypatch.setattr(defaults, "PROPOSALS", 1)
    monkeypatch.setattr(defaults, "train", counted := Mock(wraps=defaults.train))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(FastSampler(FAR).sample, [1] * 3))
    assert counted.call_count == 1


def test_a_cache_that_cannot_be_written_stops_nothing(cache, monkeypatch):
    (cache / "file").touch()
    monkeypatch.setenv("LACNF_CACHE", str(cache / "file"))
    assert plan()[0] == "tuned-128"


def test_where_no_flow_serves_the_cluster_update_runs_unless_the_flow_is_asked_for(cache):
    assert plan(lattice=Lattice(256, 4.3)) is None
    ising_like = Lattice.hopping(8, kappa=0.2, lam=40)
    assert plan(lattice=ising_like) is None
    assert plan(lattice=ising_like, insist=True) is not None


def steps(lattice, n, needed=True, near=False, insist=False):
    return defaults.justified_steps(lattice, n, needed, near, insist)


def test_a_short_run_waits_only_for_tuning_that_is_both_needed_and_quick():
    small, large = Lattice(16, 1), [Lattice(32, 1), Lattice((8, 8, 8), 1)]
    assert steps(small, 10**5) == defaults.FEWEST_STEPS
    assert steps(small, 10**5, needed=False, near=True) == 0
    assert [steps(lattice, 10**5) for lattice in large] == [0, 0]
    assert all(steps(lattice, 1, insist=True) >= defaults.FEWEST_STEPS for lattice in [*large, Lattice(512, 1)])


def test_longer_runs_justify_more_steps():
    found = [steps(Lattice(16, 1), n) for n in (1, 10**5, 10**8, 10**12)]
    assert defaults.FEWEST_STEPS <= found[0] == found[1] < found[2] < found[3] == defaults.MOST_STEPS
