"""The author's interface, at 8 couplings of width 32. Each call also has to notice changed weights."""

import pytest
import torch

from lacnf_fast.dropin import cnf_2d, l_acnf, mc_sample

LATTICE = l_acnf.Lattice(16, 4.99)


@pytest.fixture(scope="module")
def net():
    """Width 128 would spend a minute on measuring BatchNorm's statistics; test_slice_engine.py has that size."""
    torch.manual_seed(1)
    net = l_acnf.l_ACNF(8, 32)
    with torch.no_grad():
        l_acnf.sample_fn(LATTICE, net, 1)
    return net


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


def test_checkerboard(timed):
    net = cnf_2d.CNF_2D(12, 32)
    with torch.no_grad():
        timed(lambda: cnf_2d.sample_fn(LATTICE, net, 100), "drop-in", "cnf_2d.sample_fn", "batch 100", 100)


@pytest.mark.parametrize("name", ["greens_function", "greens_function2"])
def test_correlators(timed, name):
    phi = torch.randn(100, 16, 16)
    timed(lambda: getattr(mc_sample, name)(phi), "drop-in", name, "batch 100", 100)
