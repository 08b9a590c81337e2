from copy import deepcopy

import pytest
import torch
from toys import lively_site_flow

from lacnf_fast import Lattice
from lacnf_fast.chains.classical import Ensemble
from lacnf_fast.flows.site import WIDTHS
from lacnf_fast.training.site import force_loss, path_gradient


def assert_is_the_path_gradient(flow, lattice, limit=1e9):
    """By definition: differentiate log p − log q through the map from fixed noise to the field, and not through q."""
    noise = torch.randn(19, *lattice.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    exact = deepcopy(flow).double()
    phi, _ = exact.transform(lattice, noise)
    mismatch = deepcopy(exact).requires_grad_(False).log_prob(lattice, phi) + lattice.action(phi)
    expected = torch.autograd.grad(mismatch.mean(), [exact.base, exact.delta])

    table = flow.table(lattice)
    gradient, found_mismatch = path_gradient(flow, lattice, table, phi.detach().float(), 2, limit)
    for found, wanted in zip(torch.autograd.grad(table, [flow.base, flow.delta], gradient), expected, strict=True):
        torch.testing.assert_close(found.double(), wanted, rtol=0, atol=2e-5 * wanted.abs().max().item())  # fp32
    assert (found_mismatch - mismatch).std() < 1e-4


@pytest.mark.parametrize("width", WIDTHS)
def test_the_kernel_gives_the_path_gradient(width, isa):
    assert_is_the_path_gradient(lively_site_flow(width=width), Lattice((2, 7), 5))


@pytest.mark.parametrize("lattice", [Lattice((6, 5), 1, -2), Lattice((2, 3, 4), 2, boundary="open")], ids=str)
def test_it_does_in_other_geometries(lattice):
    assert_is_the_path_gradient(lively_site_flow(lattice.ndim), lattice)


def test_the_comparison_notices_a_clipped_pull():
    with pytest.raises(AssertionError):
        assert_is_the_path_gradient(lively_site_flow(), Lattice((2, 7), 5), limit=0.5)


def test_the_loss_that_gpus_use_trains_too():
    flow, lattice = lively_site_flow(), Lattice(4, 5)
    phi, optimizer = torch.from_numpy(Ensemble(lattice, 0, 1).draw(64)), torch.optim.Adam(flow.parameters(), 0.01)
    before = force_loss(flow, lattice, phi).item()
    for _ in range(40):
        optimizer.zero_grad()
        force_loss(flow, lattice, phi).backward()
        optimizer.step()
    assert force_loss(flow, lattice, phi) < before / 3
