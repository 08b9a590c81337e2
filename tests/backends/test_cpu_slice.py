import pickle
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import DATA
from torch.utils.flop_counter import FlopCounterMode

from lacnf_fast import InputError, Lattice, native, streams
from lacnf_fast.backends import cpu_slice
from lacnf_fast.backends.base import Draws
from lacnf_fast.backends.cpu_slice import CpuSliceBackend
from lacnf_fast.backends.slice_pack import multiply_adds
from lacnf_fast.flows.load import as_flow
from lacnf_fast.flows.slice import SliceFlow

KEY, FIRST = 0x0123456789ABCDEF, 2**32 - 2  # the samples cross the counter's word boundary
needs_bf16 = pytest.mark.skipif("avx512bf16" not in native.instruction_sets(), reason="this CPU has no bf16")

# depth, width, shape, boundary
CASES = [
    (8, 16, (16, 16), "periodic"),
    (1, 2, (2, 2), "periodic"),
    (2, 6, (2, 2), "open"),
    (3, 10, (5, 5), "periodic"),
    (3, 24, (4, 7), "open"),
    (4, 34, (7, 3), "periodic"),
    (2, 70, (3, 14), "open"),
    (2, 128, (3, 4), "periodic"),
    (2, 4, (2, 8301), "periodic"),
]


def lively_flow(depth, width):
    """Fresh weights hardly pass a signal through the layers, which would hide a wrong feature. These do."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(100 * depth + width)
        flow = SliceFlow(depth, width)
        for weights in flow.parameters():
            weights.mul_(1.7 if weights.ndim == 3 else 1 if weights.ndim else 0.3)
    return flow.requires_grad_(False)


def exact(flow, lattice, n):
    """The reference's samples in float64."""
    noise = torch.from_numpy(streams.normal(KEY, FIRST, n, lattice.shape)).double()
    with torch.no_grad():
        return pickle.loads(pickle.dumps(flow)).double().transform(lattice, noise)


@cache
def solved(depth, width, shape, boundary):
    flow, lattice = lively_flow(depth, width), Lattice(shape, lam=1.3, boundary=boundary)
    return flow, lattice, *exact(flow, lattice, 3)


def assert_matches(backend, phi, log_q, tolerance=1e-5):
    """fp32 rounds to 6e-8 in each of some fifty layers, and the sites' errors in log q add like a random walk."""
    drawn, drawn_log_q = backend.sample(KEY, FIRST, len(phi))
    torch.testing.assert_close(drawn.double(), phi, atol=3 * tolerance, rtol=tolerance)
    torch.testing.assert_close(drawn_log_q, log_q, atol=tolerance * phi[0].numel() ** 0.5, rtol=1e-7)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_the_reference(case, isa):
    flow, lattice, phi, log_q = solved(*case)
    backend = CpuSliceBackend(flow, lattice, threads=2)
    assert_matches(backend, phi, log_q)
    # The inverse also amplifies the rounding of the field to fp32.
    torch.testing.assert_close(backend.log_prob(phi.float()), log_q, atol=3e-5 * lattice.sites**0.5, rtol=1e-7)


@given(st.integers(1, 4), st.integers(1, 20), st.integers(2, 5), st.integers(2, 19), st.booleans(), st.integers(1, 11))
def test_matches_the_reference_at_any_size(depth, half, times, length, periodic, n):
    flow = lively_flow(depth, 2 * half)
    lattice = Lattice((times, length), lam=2, boundary="periodic" if periodic else "open")
    assert_matches(CpuSliceBackend(flow, lattice), *exact(flow, lattice, n))


@pytest.mark.parametrize("key", ["nets.0.0.weight", "nets.3.skip_net.weight", "realnvp.t.2.conv2.weight"])
def test_the_comparison_notices_one_wrong_layer(key):
    _, lattice, phi, log_q = solved(*CASES[3])
    wrong = lively_flow(*CASES[3][:2])
    wrong.get_parameter(key).mul_(1.02)
    with pytest.raises(AssertionError):
        assert_matches(CpuSliceBackend(wrong, lattice), phi, log_q)


def test_runs_the_authors_checkpoint_on_its_frozen_statistics():
    _, flow = as_flow(DATA / "author" / "slice_depth6_width24.pth")
    lattice = Lattice((4, 5), lam=5.3)
    with torch.no_grad():
        phi, log_q = flow.transform(lattice, torch.from_numpy(streams.normal(KEY, FIRST, 20, lattice.shape)))
    # Both sides round here, and BatchNorm's scales magnify it.
    assert_matches(CpuSliceBackend(flow, lattice), phi.double(), log_q, tolerance=5e-5)


@needs_bf16
@pytest.mark.parametrize("case", CASES[1:], ids=str)
def test_bf16_draws_are_close_and_its_density_is_that_of_fp32(case):
    flow, lattice, phi, log_q = solved(*case)
    rough, fine = CpuSliceBackend(flow, lattice, "bf16"), CpuSliceBackend(flow, lattice, "fp32")
    assert_matches(rough, phi, log_q, tolerance=1e-2)  # a few roundings of 2⁻⁸
    assert not torch.equal(rough.sample(KEY, 0, 3)[0], fine.sample(KEY, 0, 3)[0])
    assert torch.equal(rough.log_prob(phi.float()), fine.log_prob(phi.float()))


def test_bf16_is_refused_where_the_cpu_lacks_it(monkeypatch):
    monkeypatch.setenv("LACNF_ISA", "baseline")
    with pytest.raises(InputError, match="bf16 needs a CPU"):
        CpuSliceBackend(lively_flow(1, 2), Lattice(4, lam=1), "bf16")


@pytest.mark.parametrize("case", [CASES[3], CASES[4]], ids=str)
def test_no_bit_depends_on_the_batch_or_the_threads(case, isa, monkeypatch):
    monkeypatch.setattr(cpu_slice, "WORK_PER_THREAD", 1)
    flow, lattice, *_ = solved(*case)
    for precision in ("fp32", "bf16") if isa == "avx512bf16" else ("fp32",):
        one, many = (CpuSliceBackend(flow, lattice, precision, threads) for threads in (1, 5))
        phi, log_q = one.sample(KEY, 0, 211)
        density = one.log_prob(phi)
        for backend, first, n in [(many, 0, 211), (many, 17, 7), (one, 210, 1), (one, 3, 100)]:
            part, part_log_q = backend.sample(KEY, first, n)
            assert torch.equal(part, phi[first : first + n])
            assert torch.equal(part_log_q, log_q[first : first + n])
            assert torch.equal(backend.log_prob(part), density[first : first + n])


@pytest.mark.parametrize("case", CASES[1:6], ids=str)
@pytest.mark.parametrize("fields", [False, True])
def test_draw_measures_the_same_samples(case, fields):
    flow, lattice, *_ = solved(*case)
    backend = CpuSliceBackend(flow, lattice, threads=2)
    drawn, expected = Draws.empty(lattice, 501, fields), Draws.empty(lattice, 501, fields)
    backend.draw(KEY, 5, drawn)
    expected.fill(lattice, *backend.sample(KEY, 5, 501))
    np.testing.assert_array_equal(drawn.log_q, expected.log_q)
    np.testing.assert_array_equal(drawn.fields, expected.fields)
    np.testing.assert_allclose(drawn.sums, expected.sums, rtol=1e-12, atol=1e-12)  # float64 in another order
    np.testing.assert_allclose(drawn.slices, expected.slices, rtol=2e-7)  # which can flip one rounding to fp32


def test_a_wild_field_spoils_no_other_sample(isa):
    flow, lattice, *_ = solved(*CASES[3])
    backend = CpuSliceBackend(flow, lattice)
    phi, _ = backend.sample(KEY, 0, 201)
    expected = backend.log_prob(phi)
    phi[1::4], phi[3::4] = torch.nan, 3e38
    found = backend.log_prob(phi)
    assert torch.equal(found[::2], expected[::2])
    assert not (found[1::2] > -1e30).any()


def test_is_a_snapshot_that_threads_share_and_pickle_copies():
    flow, lattice = lively_flow(2, 8), Lattice(6, lam=5)
    backend = CpuSliceBackend(flow, lattice, threads=2)
    expected, _ = backend.sample(KEY, 0, 300)
    for weights in flow.parameters():
        weights.zero_()
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda one: one.sample(KEY, 0, 300)[0], [backend] * 3 + [pickle.loads(pickle.dumps(backend))])
    assert all(torch.equal(phi, expected) for phi in found)


def test_refuses_buffers_that_do_not_fit():
    flow, lattice, phi, _ = solved(*CASES[3])
    backend = CpuSliceBackend(flow, lattice)
    for wrong in (phi, phi.float().mT, phi.float()[:, 1:].contiguous()):
        with pytest.raises(ValueError, match="fields has the wrong"):
            backend.log_prob(wrong)
    with pytest.raises(ValueError, match="sums has the wrong"):
        backend.draw(KEY, 0, replace(Draws.empty(lattice, 4), sums=np.empty((3, 3))))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_signal_stops_it_within_one_sample(threads):
    lattice = Lattice((3000, 500), lam=5)  # a sample takes over half a minute
    backend = CpuSliceBackend(lively_flow(8, 128), lattice, threads=threads)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    began = time.process_time()  # CPU time, as the timer's, so that a busy machine cannot fail the test
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            backend.draw(KEY, 0, Draws.empty(lattice, 2))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert time.process_time() - began < 1


def test_counts_no_more_work_than_the_reference_does():
    """The count leaves out slice 0's features and the thin layers, which are under a tenth at this size."""
    flow, lattice = lively_flow(3, 64), Lattice((9, 5), lam=5)
    with FlopCounterMode(display=False) as counter:
        flow.log_prob(lattice, torch.zeros(1, *lattice.shape))
    assert 0.9 < 2 * multiply_adds(3, 64, lattice.shape) / counter.get_total_flops() < 1
