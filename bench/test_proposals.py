"""`FastSampler.sample` and `log_prob`, for each model and back end, by batch and by lattice."""

import pytest
import torch
from cases import L16, LATTICES

NATIVE = [("site", "cpu"), ("slice", "cpu"), ("site", "cuda"), ("slice", "cuda"), ("slice", "triton")]
REFERENCE = [("site", "reference"), ("slice", "reference"), ("checkerboard", "reference")]
CALLS = pytest.mark.parametrize("call", ["sample", "log_prob"])


def work(sampler, call, n):
    """Reading a value waits for a GPU."""
    if call == "sample":
        return lambda: sampler.sample(n)[1][-1].item()
    phi = 0.5 * torch.randn(n, *sampler.lattice.shape, device=sampler.backend.device)
    return lambda: sampler.log_prob(phi)[-1].item()


@pytest.mark.parametrize(
    ("kind", "backend", "n"),
    [(*engine, n) for engine in NATIVE for n in (1, 7, 100, 100_000)]
    + [(*engine, n) for engine in REFERENCE for n in (1, 7, 100)],
)
@CALLS
def test_batches(timed, sampler, call, kind, backend, n):
    rounds = 1 if (kind, backend, n) == ("slice", "cpu", 100_000) else None
    row, column = f"{call}, {kind}, {backend}", f"batch {n:,}"
    timed(work(sampler(L16, kind, backend), call, n), "batches", row, column, n, rounds=rounds)


@pytest.mark.parametrize(
    ("kind", "backend", "name"),
    [(*engine, name) for engine in NATIVE for name in LATTICES if engine[0] == "site" or LATTICES[name].ndim == 2],
)
@CALLS
def test_lattices(timed, sampler, call, kind, backend, name):
    """In sites per second, which stays level where the cost grows with the volume and no faster."""
    lattice = LATTICES[name]
    n = max(128, 2**22 // lattice.sites) if kind == "site" else max(4, 2**17 // lattice.sites)
    n *= 1 if backend == "cpu" else 32
    row, millions = f"{call}, {kind}, {backend}", n * lattice.sites / 1e6
    timed(work(sampler(lattice, kind, backend), call, n), "lattices", row, name, millions, "million sites/s")


@pytest.mark.parametrize("symmetrize", [False, True])
@pytest.mark.parametrize(("kind", "n"), [("site", 10_000), ("slice", 200)])
@CALLS
def test_symmetrization(timed, sampler, call, kind, n, symmetrize):
    """The limit is 1/8 of the plain rate for the site flow, which is even, and 1/16 for the slice flow."""
    draw, row = work(sampler(L16, kind, symmetrize=symmetrize), call, n), "symmetrized" if symmetrize else "plain"
    timed(draw, "symmetrization", row, f"{call}, {kind}", n)
