"""The "triton" back end as a machine with no GPU runs it."""

import numpy as np
import pytest
import torch
from gpu_checks import CPU, FIRST, KEY, assert_close, drawn, reference_draws, slice_flow
from oracles import DATA

from lacnf_fast import FastSampler, Lattice
from lacnf_fast.backends.cpu_slice import CpuSliceBackend
from lacnf_fast.backends.triton import TritonBackend
from lacnf_fast.chains.flow import FlowChain
from lacnf_fast.errors import InputError
from lacnf_fast.flows.load import as_flow
from lacnf_fast.streams import Streams

TINY = Lattice((2, 3), lam=5.1)


def test_a_chain_matches_the_cpu_engines_step_by_step():
    lattice, (_, flow) = Lattice(6, lam=5.3), as_flow(DATA / "author" / "slice_depth6_width24.pth")
    cpu, triton = (
        FlowChain(backend, Streams(4, lattice), threads=1)
        for backend in (CpuSliceBackend(flow, lattice), TritonBackend(flow, lattice, CPU))
    )
    cpu.start()
    triton.restore(cpu.state())
    expected, found = cpu.empty_record(20, fields=True), triton.empty_record(20, fields=True)
    cpu.advance(expected)
    triton.advance(found)

    assert 0 < expected["accepted"].mean() < 1
    np.testing.assert_array_equal(found["accepted"], expected["accepted"])
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=5e-4)  # float32, summed over 36 sites


def test_samples_do_not_depend_on_batches_or_on_what_ran_before():
    flow = slice_flow(1, 4)
    backend = TritonBackend(flow, TINY, CPU)
    with torch.inference_mode():
        whole = drawn(backend, 5)
        backend.sample(KEY, 0, 2)
    assert_close(vars(whole), reference_draws(flow, TINY, 5))

    backend.batch = backend.batch_without_fields = 2
    assert_close(vars(drawn(backend, 5, fields=False)), whole, tolerance=0)
    phi, log_q = backend.sample(KEY, FIRST + 1, 4)
    assert_close({"fields": phi, "log_q": log_q}, whole[1:], tolerance=0)
    assert_close({"log_q": backend.log_prob(phi)}, whole[1:])


def test_the_sampler_runs_it_with_no_setup():
    found, expected = (
        FastSampler(TINY, model=slice_flow(1, 4), backend=name, device="cpu", seed=1).sample(3)
        for name in ("triton", "reference")
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-5)  # float32 over six sites


def test_bf16_is_refused_under_the_interpreter():
    with pytest.raises(InputError, match="needs a GPU for bf16"):
        TritonBackend(slice_flow(1, 4), TINY, CPU, "bf16")
