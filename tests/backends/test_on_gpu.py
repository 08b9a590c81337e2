"""Parity and physics on a real GPU. With LACNF_REHEARSE set, the CPU engines stand in, to try the tests themselves."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from copy import deepcopy

import numpy as np
import pytest
import torch
from gpu_checks import FIRST, KEY, assert_close, drawn, poisoned_memory, reference_draws, site_flow, slice_flow
from oracles import REFERENCE, agrees

from lacnf_fast import FastSampler, Lattice, native
from lacnf_fast.backends.choose import make_backend
from lacnf_fast.flows.load import as_flow
from lacnf_fast.flows.site import WIDTHS

REHEARSAL = "LACNF_REHEARSE" in os.environ
ENGINES = [("site", "cuda"), ("slice", "cuda"), ("slice", "triton")]
L8 = Lattice(8, lam=6.008)

pytestmark = pytest.mark.skipif(not (REHEARSAL or torch.cuda.is_available()), reason="there is no GPU")
needs_gpu = pytest.mark.skipif(REHEARSAL, reason="a CPU cannot stand in")


def options(backend, precision="fp32"):
    if REHEARSAL and precision == "bf16" and native.instruction_set() != "avx512bf16":
        pytest.skip("this CPU has no bf16")
    return {"backend": "cpu" if REHEARSAL else backend, "precision": precision}


def shipped(kind, name, lattice=L8):
    return make_backend(as_flow(kind)[1], lattice, **options(name))


def assert_parity(flow, lattice, name, precision="fp32"):
    """3 × TF32 keeps about 21 bits of each product. bf16 keeps 8, and its errors pass through every later slice."""
    backend, expected = make_backend(flow, lattice, **options(name, precision)), reference_draws(flow, lattice, 37)
    with poisoned_memory():
        assert_close(vars(drawn(backend, 37)), expected, 1e-4 if precision == "fp32" else 0.1)
        log_q = backend.log_prob(torch.from_numpy(expected.fields).to(backend.device))
    assert_close({"log_q": log_q.cpu()}, expected, 1e-4)


@pytest.mark.parametrize("name", ["cuda", "triton"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("width", "shape", "boundary"),
    [
        (6, (3, 2), "periodic"),
        (24, (2, 150), "open"),
        (50, (5, 7), "periodic"),
        (128, (4, 16), "periodic"),
        (262, (3, 5), "open"),
    ],
)
def test_the_slice_flow_matches_the_reference(width, shape, boundary, precision, name):
    assert_parity(slice_flow(3, width), Lattice(shape, lam=5.1, boundary=boundary), name, precision)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(("shape", "boundary"), [((5, 7), "open"), ((3, 90), "periodic"), ((3, 2, 4), "periodic")])
def test_the_site_flow_matches_the_reference(shape, boundary, width):
    assert_parity(site_flow(len(shape), width=width), Lattice(shape, lam=5.1, boundary=boundary), "cuda")


@pytest.mark.parametrize(("kind", "name"), ENGINES)
def test_a_sample_has_the_same_bits_in_any_batch_and_on_any_replay(kind, name):
    backend = shipped(kind, name)
    n = 300 if REHEARSAL else 3 * backend.batch + 5  # a graph is recorded in the second batch and replayed in the third
    whole = drawn(backend, n)
    assert_close(vars(drawn(backend, n, fields=False)), whole, tolerance=0)
    for start in (0, 101, n - 3):
        assert_close(vars(drawn(backend, 3, FIRST + start)), whole[start : start + 3], tolerance=0)
    log_q = backend.log_prob(torch.from_numpy(whole.fields).to(backend.device))
    assert_close({"log_q": log_q.cpu()}, whole, 1e-4)  # float32 over 64 sites, in the worst of many samples


@pytest.mark.parametrize(("kind", "name"), ENGINES)
def test_threads_on_streams_of_their_own_get_the_same_samples(kind, name):
    backend = shipped(kind, name)
    expected = drawn(backend, 500)
    drawn(backend, 500)

    def work(_):
        with nullcontext() if REHEARSAL else torch.cuda.stream(torch.cuda.Stream()):
            return backend.sample(KEY, FIRST, 500)[0].cpu()

    with ThreadPoolExecutor(4) as pool:
        for phi in pool.map(work, range(12)):
            assert_close({"fields": phi}, expected, tolerance=0)


@pytest.mark.parametrize(
    ("kind", "name", "precision"),
    [*((*engine, "fp32") for engine in ENGINES), ("slice", "cuda", "bf16"), ("slice", "triton", "bf16")],
)
def test_a_chain_gives_the_known_observables(kind, name, precision):
    sampler = FastSampler(L8, kind, seed=1, **options(name, precision))
    assert agrees(sampler.run(40_000 if REHEARSAL else 1_000_000, method="flow").observables, REFERENCE[L8])


@pytest.mark.parametrize("resample", [False, True])
def test_a_chain_is_the_same_however_far_the_gpu_works_ahead(resample):
    sampler = FastSampler(L8, "site", seed=1, resample=resample, **options("cuda"))
    small = deepcopy(sampler)
    whole = sampler.run(20_000, keep_fields=True)
    small.backend.batch = 999
    np.testing.assert_array_equal(small.run(20_000, keep_fields=True).fields, whole.fields)


def test_a_large_lattices_resampled_chain_gives_the_known_observables():
    lattice = Lattice(32, 4.572)
    run = FastSampler(lattice, seed=1, **options("cuda")).run(40_000 if REHEARSAL else 2_000_000)
    assert agrees(run.observables, REFERENCE[lattice])


def test_a_chain_at_another_coupling_does_not():
    sampler = FastSampler(Lattice(8, lam=5.8), "site", seed=1, **options("cuda"))
    assert not agrees(sampler.run(100_000, method="flow").observables, REFERENCE[L8])


@needs_gpu
def test_auto_takes_the_gpu():
    assert [FastSampler(L8, kind).backend.name for kind in ("site", "slice")] == ["cuda", "cuda"]


@needs_gpu
@pytest.mark.parametrize("kind", ["site", "slice"])
def test_offsets_do_not_wrap_in_a_batch_of_more_than_2_to_the_31_sites(kind):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 48 * 2**30:
        pytest.skip("needs 48 GiB of GPU memory")
    lattice = Lattice(64, lam=4.398)
    backend, n = make_backend(site_flow() if kind == "site" else slice_flow(1, 2), lattice, "cuda"), 2**19 + 3
    last = {name: values[-3:].cpu() for name, values in backend.propose(KEY, 0, n, fields=True).items()}
    assert_close(last, drawn(backend, 3, n - 3), tolerance=0)
