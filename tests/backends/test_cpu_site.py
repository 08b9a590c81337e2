import signal
import time
from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import lively_site_flow

from lacnf_fast import Lattice, streams
from lacnf_fast.backends import cpu_site
from lacnf_fast.backends.base import Draws
from lacnf_fast.backends.cpu_site import CpuSiteBackend
from lacnf_fast.flows.site import WIDTHS

KEY, FIRST = 0x0123456789ABCDEF, 2**32 - 2  # the samples cross the counter's word boundary


def assert_matches(backend, flow, n=3):
    """Each site rounds a few dozen times to 6e-8, and the sites' errors in a sum add like a random walk."""
    lattice, drawn = backend.lattice, Draws.empty(backend.lattice, n, fields=True)
    with torch.no_grad():
        noise = torch.from_numpy(streams.normal(KEY, FIRST, n, lattice.shape)).double()
        phi, log_q = deepcopy(flow).double().transform(lattice, noise)
    expected = Draws.empty(lattice, n, fields=True)
    expected.fill(lattice, phi, log_q)
    backend.draw(KEY, FIRST, drawn)
    summed = {"atol": 1e-5 * lattice.sites**0.5, "rtol": 2e-6}
    np.testing.assert_allclose(drawn.fields, expected.fields, atol=1e-5, rtol=0)
    for name in ("log_q", "sums", "slices"):
        np.testing.assert_allclose(getattr(drawn, name), getattr(expected, name), **summed)
    np.testing.assert_allclose(backend.log_prob(phi.float()), log_q, **summed)


@pytest.mark.parametrize("width", WIDTHS)
def test_matches_the_reference(width, isa):
    flow = lively_site_flow(width=width)
    assert_matches(CpuSiteBackend(flow, Lattice((6, 13), 5), 1), flow, n=67)


@pytest.mark.parametrize("shape", [(2, 2), (19, 3), (3, 40), (37,), (5, 4, 7), (2, 3, 4, 3)], ids=str)
@pytest.mark.parametrize("boundary", ["periodic", "open"])
def test_every_geometry_matches(shape, boundary):
    flow = lively_site_flow(len(shape))
    assert_matches(CpuSiteBackend(flow, Lattice(shape, 3, -2, boundary), 1), flow)


@given(st.lists(st.integers(2, 6), min_size=1, max_size=3), st.booleans(), st.sampled_from([0, 0.1, 300]))
def test_any_small_lattice_matches(shape, periodic, lam):
    flow = lively_site_flow(len(shape))
    assert_matches(CpuSiteBackend(flow, Lattice(shape, lam, 0.5, "periodic" if periodic else "open"), 1), flow)


@pytest.mark.parametrize("tap", [0, 9, 11, 17, 28])  # near, tail, blur, seam, closing
def test_the_comparison_notices_one_wrong_tap(tap):
    wrong = lively_site_flow()
    wrong.parts(wrong.base.data)["tap"][tap] += 0.01
    with pytest.raises(AssertionError):
        assert_matches(CpuSiteBackend(wrong, Lattice((6, 13), 5), 1), lively_site_flow())


def test_a_sample_depends_on_neither_its_batch_nor_the_threads(isa, monkeypatch):
    monkeypatch.setattr(cpu_site, "SITES_PER_THREAD", 1)
    flow, lattice = lively_site_flow(), Lattice((23, 25), 5)
    one, three = CpuSiteBackend(flow, lattice, 1), CpuSiteBackend(flow, lattice, 3)
    phi, log_q = three.sample(KEY, 0, 300)
    for first, n in ((0, 300), (5, 1), (131, 70)):
        part = one.sample(KEY, first, n)
        assert torch.equal(part[0], phi[first : first + n])
        assert torch.equal(part[1], log_q[first : first + n])
        assert torch.equal(one.log_prob(part[0]), three.log_prob(phi)[first : first + n])


def test_sums_stay_accurate_on_a_large_lattice():
    backend, drawn = CpuSiteBackend(lively_site_flow(), Lattice(200, 5), 1), Draws.empty(Lattice(200, 5), 2, True)
    backend.draw(KEY, 0, drawn)
    phi = torch.from_numpy(drawn.fields)
    # A plain fp32 sum of these 40,000 terms would be off by about 0.05.
    np.testing.assert_allclose(drawn.sums, backend.lattice.sums(phi), atol=2e-4, rtol=0)
    np.testing.assert_allclose(backend.log_prob(phi), drawn.log_q, atol=5e-3, rtol=0)


def test_a_signal_ends_a_long_call():
    backend = CpuSiteBackend(lively_site_flow(), Lattice((20, 400), 5), 2)
    out = Draws.empty(backend.lattice, 10**6)  # many seconds of work
    out.log_q[:] = np.nan
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            backend.draw(KEY, 0, out)
            time.sleep(1)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert np.isnan(out.log_q[-1])
