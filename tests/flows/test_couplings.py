"""The slice and checkerboard flows, against autograd and against the outputs of the paper's own code."""

from math import log, pi

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import DATA

from lacnf_fast import InputError, Lattice
from lacnf_fast.flows.batch_norm import Table
from lacnf_fast.flows.layers import elu
from lacnf_fast.flows.load import as_flow
from lacnf_fast.storage.models import new_flow

AUTHOR = DATA / "author"
extents = st.integers(2, 5)


def author(name):
    return as_flow(AUTHOR / f"{name}.pth")[1].requires_grad_(False), np.load(AUTHOR / f"{name}.npz")


@given(
    kind=st.sampled_from(["slice", "checkerboard"]),
    shape=st.tuples(extents, extents),
    boundary=st.sampled_from(["periodic", "open"]),
    depth=st.integers(1, 3),
    width=st.sampled_from([2, 6]),
)
def test_log_q_is_the_density_of_the_draws(kind, shape, boundary, depth, width):
    flow = new_flow(kind, {"depth": depth, "width": width}).double().requires_grad_(False)
    lattice = Lattice(shape, 4.0, boundary=boundary)
    noise = torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    # One copy of the noise per site gives the whole Jacobian in one backward pass.
    copies = noise.expand(lattice.sites, *shape).clone().requires_grad_()
    phi, log_q = flow.transform(lattice, copies)
    (jacobian,) = torch.autograd.grad(phi.flatten(1).trace(), copies)
    expected = -0.5 * (noise.square() + log(2 * pi)).sum() - jacobian.flatten(1).slogdet()[1]
    torch.testing.assert_close(log_q[0], expected, rtol=0, atol=1e-9)  # float64 rounding
    torch.testing.assert_close(flow.log_prob(lattice, phi), log_q, rtol=0, atol=1e-9)


@pytest.mark.parametrize("kind", ["slice", "checkerboard"])
@pytest.mark.parametrize("boundary", ["periodic", "open"])
def test_only_periodic_lattices_wrap_around(kind, boundary):
    flow = new_flow(kind, {"depth": 2, "width": 4}).double()
    phi = torch.ones(1, 12, 20, dtype=torch.float64, requires_grad=True)
    log_q = flow.log_prob(Lattice((12, 20), 4.0, boundary=boundary), phi)
    (force,) = torch.autograd.grad(log_q, phi, create_graph=True)
    (coupled,) = torch.autograd.grad(force[0, 0, 0], phi)
    assert (coupled[0, :, -1].any(), coupled[0, -1].any()) == (boundary == "periodic",) * 2


@pytest.mark.parametrize("size", [5, 6])
def test_slice_flow_matches_the_author(size):
    flow, data = author("slice_depth6_width24")
    lattice, phi = Lattice(size, float(data["lam"])), torch.from_numpy(data[f"phi_L{size}"])
    layers = flow.batch_statistics().layers
    scale = torch.stack([bn.weight / (bn.running_var + 1e-5).sqrt() for bn in layers])
    shift = torch.stack([bn.bias for bn in layers]) - scale * torch.stack([bn.running_mean for bn in layers])
    running = Table(scale.expand(size, -1, -1), shift.expand(size, -1, -1))
    for mode, normalize in (("eval", running), ("train", flow.batch_statistics())):
        found = flow.log_prob(lattice, phi, normalize)
        np.testing.assert_allclose(found, data[f"log_q_{mode}_L{size}"], rtol=0, atol=2e-4)  # the author's fp32 sums


@pytest.mark.parametrize("size", [7, 8])
def test_checkerboard_flow_matches_the_author(size):
    flow, data = author("checkerboard_depth4_width8")
    found = flow.log_prob(Lattice(size, float(data["lam"])), torch.from_numpy(data[f"phi_L{size}"]))
    np.testing.assert_allclose(found, data[f"log_q_eval_L{size}"], rtol=0, atol=2e-4)  # the author's fp32 sums


def test_elu_and_its_gradient_are_pytorchs():
    y = torch.tensor([-200, -3, -1e-3, 0, 1e-3, 3, 200], requires_grad=True)
    found, expected = ((f(y), *torch.autograd.grad(f(y).sum(), y)) for f in (elu, torch.nn.functional.elu))
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-7)  # the rounding of 1 + y in fp32


@pytest.mark.parametrize(
    ("kind", "config", "count"),
    [
        ("slice", {"depth": 8, "width": 128, "batch_norm": True}, 2_295_192),
        ("checkerboard", {"depth": 12, "width": 128}, 7_697_188),
    ],
)
def test_the_papers_parameter_counts(kind, config, count):
    assert sum(parameter.numel() for parameter in new_flow(kind, config).parameters()) == count


@pytest.mark.parametrize("kind", ["slice", "checkerboard"])
def test_what_is_refused(kind):
    for config, cause in [({"width": 5}, "even"), ({"depth": 0}, "depth"), ({"width": 10**6}, "limited")]:
        with pytest.raises(InputError, match=cause):
            new_flow(kind, config)
    with pytest.raises(InputError, match="2 dimensions"):
        new_flow(kind, {}).check(Lattice((4, 4, 4), 1.0))
