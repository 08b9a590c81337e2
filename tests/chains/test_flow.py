import numpy as np
import pytest

from lacnf_fast import Lattice, streams
from lacnf_fast.backends.base import Draws
from lacnf_fast.backends.choose import make_backend
from lacnf_fast.chains.flow import FlowChain, log_weights
from lacnf_fast.flows.load import as_flow

LATTICE = Lattice((5, 6), 2.5)  # off the models' range, so that many steps are rejected
STREAMS = streams.Streams(3, LATTICE)


def started(model="site-2"):
    chain = FlowChain(make_backend(as_flow(model)[1], LATTICE, "cpu"), STREAMS, 1)
    chain.start()
    return chain


def advanced(chain, steps, fields=True):
    record = chain.empty_record(steps, fields)
    chain.advance(record)
    return {name: column[:, 0] for name, column in record.items()}


def test_the_steps_are_those_of_metropolis_hastings():
    chain, n = started(), 1500
    state, proposals = chain.state(), Draws.empty(LATTICE, n, fields=True)
    record = advanced(chain, n)
    chain.backend.draw(STREAMS.key("proposal"), 0, proposals)
    log_w = -proposals.sums @ LATTICE.coefficients - proposals.log_q
    field, current = state["field"][0], state["log_w"][0]
    for i, u in enumerate(streams.uniform(STREAMS.key("accept"), 0, n)):
        if taken := u < np.exp(log_w[i] - current):
            field, current = proposals.fields[i], log_w[i]
        assert record["accepted"][i] == taken
        assert np.array_equal(record["fields"][i], field)
    assert 0.05 < record["accepted"].mean() < 0.95
    np.testing.assert_allclose(record["log_w"], log_w)
    np.testing.assert_allclose(record["slices"], record["fields"].sum(2), atol=1e-6)  # fp32


def test_cutting_and_restoring_change_nothing():
    whole, chain = advanced(started(), 60), started()
    for first in range(0, 60, 3):
        for name, column in advanced(chain, 3, fields=first % 2).items():
            assert np.array_equal(column, whole[name][first : first + 3])
        state, chain = chain.state(), FlowChain(chain.backend, STREAMS, 1)
        chain.restore(state)


def test_another_back_end_recomputes_the_weight():
    chain, other = started(), started("site")
    advanced(chain, 50)
    other.restore(state := chain.state())
    assert other.state()["log_w"] == log_weights(other.backend, state["field"]) != state["log_w"]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_proposal_that_is_not_finite_is_rejected(value, monkeypatch):
    chain = started()
    draw = chain.backend.draw

    def spoilt(key, first, out):
        draw(key, first, out)
        out.log_q[::2], out.fields[::2] = value, value

    monkeypatch.setattr(chain.backend, "draw", spoilt)
    chain.expect(200)
    record = advanced(chain, 200)
    assert record["accepted"][1::2].any()
    assert not record["accepted"][::2].any()
    assert (record["log_w"][::2] == -np.inf).all()
    assert np.isfinite(record["fields"]).all()
