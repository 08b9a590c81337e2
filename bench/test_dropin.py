"""The author's interface, at 8 couplings of width 32. Each call also has to notice changed weights."""

from itertools import count

import pytest
import torch

from lacnf_fast.dropin import cnf_2d, l_acnf, mc_sample
from lacnf_fast.dropin.common import engine

LATTICE = l_acnf.Lattice(16, 4.99)


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(1)
    net = l_acnf.l_ACNF(8, 32)
    with torch.no_grad():
        l_acnf.sample_fn(LATTICE, net, 1)
    return net


@pytest.mark.parametrize("n", [1, 7, 100])
def test_engine(timed, net, n):
    """The limit of the rows below."""
    backend = engine(LATTICE, net, "cpu")
    timed(lambda: backend.sample(0, 0, n), "drop-in", "the engine alone", f"batch {n}", n)


@pytest.mark.parametrize("n", [1, 7, 100])
@pytest.mark.parametrize("name", ["sample_fn", "logprob_fn", "sample_symmetric"])
def test_without_gradients(timed, net, name, n):
    argument = 0.5 * torch.randn(n, 16, 16) if name == "logprob_fn" else n
    with torch.no_grad():
        timed(lambda: getattr(mc_sample, name)(LATTICE, net, argument), "drop-in", name, f"batch {n}", n)


def test_with_gradients(timed, net):
    timed(lambda: l_acnf.sample_fn(LATTICE, net, 100), "drop-in", "sample_fn, differentiable", "batch 100", 100)


def test_metropolis(timed, net):
    timed(lambda: mc_sample.metropolis(LATTICE, net, 100, 500), "drop-in", "metropolis", "batch 100", 500, rounds=1)


def test_freezing_batch_norm(timed):
    """Each round has another λ, so no cache serves it."""
    net, rounds = l_acnf.l_ACNF(8, 128), count()

    def first_sample():
        with torch.no_grad():
            l_acnf.sample_fn(l_acnf.Lattice(16, 5 + next(rounds) / 100), net, 1)

    timed(first_sample, "models", "BatchNorm, width 128, a new λ", "from its name to a first sample", rounds=2)


def test_checkerboard(timed):
    net = cnf_2d.CNF_2D(12, 32)
    with torch.no_grad():
        timed(lambda: cnf_2d.sample_fn(LATTICE, net, 100), "drop-in", "cnf_2d.sample_fn", "batch 100", 100)


@pytest.mark.parametrize("name", ["greens_function", "greens_function2"])
def test_correlators(timed, name):
    phi = torch.randn(100, 16, 16)
    timed(lambda: getattr(mc_sample, name)(phi), "drop-in", name, "batch 100", 100)
