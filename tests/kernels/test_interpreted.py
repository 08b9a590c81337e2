"""Each kernel against the reference, under Triton's interpreter, with NaN in every buffer that it should fill."""

from dataclasses import replace

import pytest
import torch
from gpu_checks import CPU, FIRST, KEY, assert_close, poisoned_memory, reference_draws, slice_flow
from kernel_sanitizer import Sanitizer
from triton.runtime.errors import InterpreterError

from lacnf_fast import Lattice, streams
from lacnf_fast.backends.gpu_slice import SliceJob, SliceModel
from lacnf_fast.backends.slice_pack import pack
from lacnf_fast.kernels.tiles import FEATURES, PLANES
from lacnf_fast.kernels.tiling import TILINGS, Tiling

# Small tiles, so that a small model has several of everything.
SMALL = Tiling(rows=16, columns=32, wide=False, half=16, step=32, block_gates=64, gates=64, gate_step=32, stages=1)


def job_for(flow, lattice, given, tiling, inverse=False, operand=torch.float32):
    model = SliceModel(pack(flow, lattice), lattice, tiling, operand, CPU)
    with poisoned_memory():
        job = SliceJob(model, len(given), inverse, multiprocessors=1)
    job.x.copy_(job.given.copy_(given))
    job.log_det.zero_()
    return job


def finish(job):
    for launch, t in job.order():
        Sanitizer(launch).run(t)
    return job.results


def noise_for(lattice, n):
    return torch.from_numpy(streams.normal(KEY, FIRST, n, lattice.shape))


@pytest.mark.parametrize(
    ("shape", "boundary", "depth", "width", "n", "tiling"),
    [
        ((3, 5), "periodic", 2, 6, 7, SMALL),  # odd, so both ends are updated at once; a last program of two samples
        ((2, 2), "periodic", 3, 2, 1, SMALL),  # both neighbours are one site
        ((3, 4), "open", 2, 32, 3, SMALL),
        ((2, 35), "open", 1, 4, 1, SMALL),  # one sample over several tiles
        ((2, 3), "periodic", 2, 38, 2, replace(SMALL, wide=True)),
    ],
)
def test_both_directions_match_the_reference(shape, boundary, depth, width, n, tiling):
    lattice, flow = Lattice(shape, lam=5.1, boundary=boundary), slice_flow(depth, width)
    noise, expected = noise_for(lattice, n), reference_draws(flow, lattice, n)
    assert_close(finish(job_for(flow, lattice, noise, tiling)), expected)

    back = job_for(flow, lattice, torch.from_numpy(expected.fields), tiling, inverse=True)
    assert_close(finish(back), expected)
    torch.testing.assert_close(back.x, noise, rtol=0, atol=2e-5)  # float32, through the couplings and back


@pytest.mark.parametrize(("precision", "tiling"), [(name, tiling) for name in TILINGS for tiling in TILINGS[name]])
def test_every_tiling_matches_the_reference(precision, tiling):
    """The interpreter has no bf16. In float16 the same conversions run, with 2⁻¹¹ for each rounding."""
    operand, tolerance = (torch.float32, 2e-5) if precision == "fp32" else (torch.float16, 5e-3)
    lattice, flow = Lattice((2, 3), lam=5.1), slice_flow(1, tiling.columns - 2)
    job = job_for(flow, lattice, noise_for(lattice, 2), tiling, operand=operand)
    for launch, t in job.order():
        launch.interpret(t)
    assert_close(job.results, reference_draws(flow, lattice, 2), tolerance)


def test_features_match_the_reference_with_a_normalization(monkeypatch):
    lattice, flow = Lattice((4, 5), lam=5.1), slice_flow(1, 10)
    scale, shift = torch.rand(2, 4, 4, 5, generator=torch.Generator().manual_seed(0)) + 0.5
    monkeypatch.setattr(flow, "batch_norm", True)
    monkeypatch.setattr(flow, "normalization", lambda lattice, device=None: (scale, shift))
    phi = noise_for(lattice, 3)
    job = job_for(flow, lattice, phi, SMALL, inverse=True)
    Sanitizer(job.launches[0]).run(2)

    found = job.scratch.view(PLANES.value, 3, 5, 32)[FEATURES.value]
    expected = flow.conditioned(lattice, phi)[1][:, :, 2].permute(2, 1, 0)
    torch.testing.assert_close(found[..., :10], expected, rtol=1e-5, atol=1e-5)  # float32 through four blocks
    assert not found[..., 10:].any()


def test_a_sample_that_is_not_finite_spoils_no_other():
    lattice, flow = Lattice((2, 3), lam=5.1), slice_flow(2, 4)
    noise = noise_for(lattice, 3)
    noise[2, 0, 1] = torch.inf
    results = finish(job_for(flow, lattice, noise, SMALL))
    assert not results["log_q"][2].isfinite()
    assert_close({name: values[:2] for name, values in results.items()}, reference_draws(flow, lattice, 2))


def test_the_sanitizer_sees_missing_barriers_and_short_buffers():
    lattice = Lattice((2, 3), lam=5.1)
    job = job_for(slice_flow(1, 4), lattice, noise_for(lattice, 2), SMALL)
    for launch, t in zip(job.launches[:2], (1, 0), strict=True):
        with pytest.raises(InterpreterError, match="a race within a program"):
            Sanitizer(launch, barriers=False).run(t)
    totals = job.launches[2]
    with pytest.raises(InterpreterError, match="out of bounds"):
        Sanitizer(replace(totals, arguments=(*totals.arguments[:-1], job.results["slices"][:1]))).run(2)
