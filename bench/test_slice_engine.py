"""The slice flow's C++ engine beside the reference, on the same weights, at the size of the paper's Model 1."""

from functools import cache

import pytest
import torch

from lacnf_fast import Lattice, native
from lacnf_fast.backends.cpu_slice import CpuSliceBackend
from lacnf_fast.backends.reference import ReferenceBackend
from lacnf_fast.flows.slice import SliceFlow
from lacnf_fast.profiling.limits import cpu_peak

LATTICE = Lattice(16, lam=4.99)
THREADS = native.thread_count(None)
BATCHES = [1, 48 * THREADS]
ENGINES = [(isa, "bf16" if isa == "avx512bf16" else "fp32") for isa in reversed(native.instruction_sets())]


@cache
def flow(width=128):
    torch.manual_seed(1)
    return SliceFlow(8, width).requires_grad_(False)


def engine_and_limit(width, isa, precision, monkeypatch):
    """The limit is measured beside each timing, since a shared machine's peak drifts."""
    monkeypatch.setenv("LACNF_ISA", isa)
    engine = CpuSliceBackend(flow(width), LATTICE, precision, THREADS)
    return engine, cpu_peak(precision, THREADS) / (2 * engine.multiply_adds)


@pytest.mark.parametrize("n", BATCHES)
def test_eager(timed, n):
    reference = ReferenceBackend(flow(), LATTICE, torch.device("cpu"))
    timed(lambda: reference.sample(0, 0, n), "model-1", "reference, eager", f"batch {n}", n, rounds=3, baseline=True)


@pytest.mark.parametrize("n", BATCHES)
def test_compiled(timed, n):
    """Unrolling all slices would compile for many minutes. Each does the same work, so slice 1's graph serves all."""
    model, noise = flow(), torch.randn(16, 16, 1, n)
    grid = model.grid(LATTICE, noise)

    @torch.compile(dynamic=False)
    def step(z, before, first):
        features = model.features(LATTICE, slice(1, 2), before, first, lambda times, block, y: y, grid)
        return model.realnvp(z, features, grid)

    def sample():
        before, first, log_det = noise[-1].clone(), noise[0].clone(), 0
        for z in noise:
            before, terms = step(z.clone(), before, first)
            log_det = log_det + terms.sum((0, 1))

    sample()
    timed(sample, "model-1", "reference, torch.compile", f"batch {n}", n, rounds=3)


@pytest.mark.parametrize(("isa", "precision"), ENGINES)
@pytest.mark.parametrize("n", BATCHES)
def test_engine(timed, n, isa, precision, monkeypatch):
    engine, limit = engine_and_limit(128, isa, precision, monkeypatch)
    rounds = 2 if isa == "baseline" else 7 if n > 1 else 20
    limit = limit if n > 1 else None  # one sample uses one thread
    row = f"engine, {isa}, {precision}"
    timed(lambda: engine.sample(0, 0, n), "model-1", row, f"batch {n}", n, rounds=rounds, limit=limit)


@pytest.mark.parametrize(("isa", "precision"), ENGINES)
@pytest.mark.parametrize("width", [16, 24, 32])
def test_narrow(timed, width, isa, precision, monkeypatch):
    (engine, limit), n = engine_and_limit(width, isa, precision, monkeypatch), 96 * THREADS
    timed(lambda: engine.sample(0, 0, n), "slice-widths", f"{isa}, {precision}", f"width {width}", n, limit=limit)
