import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import agrees, gaussian
from toys import FREE, GaussianFlow

from lacnf_fast import Lattice, Run, _core
from lacnf_fast.analysis.replica import Replica
from lacnf_fast.backends.base import Draws
from lacnf_fast.backends.choose import make_backend
from lacnf_fast.chains import resampled
from lacnf_fast.chains.flow import FlowChain
from lacnf_fast.chains.resampled import ResampledChain
from lacnf_fast.flows.load import as_flow
from lacnf_fast.streams import Streams

LATTICE = Lattice((5, 6), 2.5)  # off the models' range, so that the weights spread
STREAMS = Streams(3, LATTICE)


@pytest.fixture(autouse=True)
def short_epochs_and_copies(monkeypatch):
    monkeypatch.setattr(resampled, "THREAD_BYTES", 64)
    monkeypatch.setattr(resampled, "EPOCH", 50)


def started(model="site-2", kind=ResampledChain):
    chain = kind(make_backend(as_flow(model)[1], LATTICE, "cpu"), STREAMS, 1)
    chain.start()
    return chain


def advanced(chain, steps, fields=True):
    chain.advance(record := chain.empty_record(steps, fields))
    return {name: column[:, 0] for name, column in record.items()}


def test_the_states_lie_at_equal_strides_along_the_weights(monkeypatch):
    monkeypatch.setattr(resampled, "EPOCH", 10**6)
    chain, n = started(), 1500
    state, record = chain.state(), advanced(chain, n)
    chain.backend.draw(STREAMS.key("proposal"), 0, proposals := Draws.empty(LATTICE, 2 * n, fields=True))
    log_stride, ahead = state["walk"]
    ends = np.cumsum([ahead, *np.exp(proposals.log_w(LATTICE) - log_stride)])
    underfoot = ends.searchsorted(1 + np.arange(n), side="right")
    assert np.array_equal(record["fields"], np.concatenate([state["field"], proposals.fields])[underfoot])
    assert np.array_equal(record["accepted"], np.diff(underfoot, prepend=0) > 0)
    assert np.array_equal(record["log_w"], proposals.log_w(LATTICE)[:n])
    np.testing.assert_allclose(record["slices"], record["fields"].sum(2), atol=1e-6)  # fp32


@pytest.mark.parametrize("log_stride", [-0.7, 0.0, 0.7])
@pytest.mark.parametrize("uniform_start", [True, False])
def test_every_step_follows_p_and_every_reported_weight_q(log_stride, uniform_start):
    """q = N(0, 1) and p = N(1, 1), with epochs of 3 steps. The wrong twin starts at its first state's very start."""
    rng, chains, steps, found = np.random.default_rng(1), 10_000, 8, []
    for x in rng.normal(size=(chains, 101)) + np.eye(101)[-1]:  # row −1 is the start
        ahead = np.exp(x[-1] - 0.5 - log_stride) * (rng.random() if uniform_start else 1)
        row, log_w = np.empty(steps, np.int64), np.empty(steps)
        assert _core.resample(x[:-1] - 0.5, log_stride, 3, 0, 0, 0, ahead, row, log_w)[0] == steps
        found.append([x[row] - 1, log_w + 0.5])
    pulls = np.mean(found, 0) * chains**0.5
    assert (abs(pulls).max() < 4) == uniform_start


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 70), st.booleans()), max_size=6))
def test_cutting_and_restoring_change_nothing(cuts):
    whole, chain, first = advanced(started(), 420), started(), 0
    for steps, fields in cuts:
        for name, column in advanced(chain, steps, fields).items():
            assert np.array_equal(column, whole[name][first : first + steps])
        state, chain, first = chain.state(), ResampledChain(chain.backend, STREAMS, 3), first + steps
        chain.restore(state)


def test_a_stride_that_takes_hundreds_of_proposals_is_drawn_in_parts():
    chains = started(), started()
    for chain in chains:
        chain.restore(chain.state() | {"walk": chain.state()["walk"] * [1, 0] + [6, 0.5]})
    whole = advanced(chains[0], 20)
    assert whole["accepted"].all()
    assert np.array_equal([advanced(chains[1], 1)["sums"][0] for _ in range(20)], whole["sums"])


def test_another_back_end_keeps_the_walkers_share_of_its_state():
    chain, other = started(), started("site")
    advanced(chain, 60)
    other.restore(before := chain.state())
    after = other.state()
    assert after["log_w"] != before["log_w"]
    assert after["walk"][1] / np.exp(after["log_w"]) == pytest.approx(before["walk"][1] / np.exp(before["log_w"]))


@pytest.mark.parametrize(("value", "every"), [(np.nan, 2), (np.inf, 2), (-np.inf, 2), (np.nan, 1)])
def test_a_proposal_that_is_not_finite_is_passed_over(value, every, monkeypatch):
    chain = started()
    draw = chain.backend.draw

    def spoilt(key, first, out):
        draw(key, first, out)
        out.log_q[::every] = out.sums[::every] = value

    monkeypatch.setattr(chain.backend, "draw", spoilt)
    chain.start()
    chain.expect(200)
    record = advanced(chain, 200)
    assert record["accepted"].any() == (every > 1)
    assert (record["log_w"] == -np.inf).mean() == pytest.approx(1 / every, abs=0.05)
    assert np.isfinite(record["sums"]).all()


def free_run(kind, lie=0.0):
    chain = kind(make_backend(GaussianFlow(width=1.08, lie=lie), FREE, device="cpu"), Streams(1, FREE), 1)
    chain.start()
    chain.advance(record := chain.empty_record(60_000))
    return Run(FREE, [Replica(record, {"method": "flow", "parameters": chain.parameters()})])


def test_it_gives_the_free_field_with_less_autocorrelation_than_metropolis_hastings():
    found, plain = free_run(ResampledChain), free_run(FlowChain)
    assert agrees(found.observables, gaussian(FREE))
    assert found.observables["chi2"].tau_int < 0.8 * plain.observables["chi2"].tau_int  # about 0.65, to 3%


def test_it_does_not_with_a_wrong_density():
    assert not agrees(free_run(ResampledChain, lie=0.01).observables, gaussian(FREE))
