from copy import deepcopy

import pytest
import torch

from lacnf_fast import Lattice
from lacnf_fast.chains.classical import Ensemble
from lacnf_fast.flows.load import as_flow
from lacnf_fast.storage.models import new_flow
from lacnf_fast.training import couplings
from lacnf_fast.training.recipe import soap

LATTICE = Lattice((3, 4), 5.0)


def gradients(flow, loss, batches):
    rows = [torch.autograd.grad(loss(phi), list(flow.parameters())) for phi in batches]
    return torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])


def largest_pull(kind, source):
    """Of the path gradient from the plain gradient of the likelihood, on fields from `source`."""
    flow = new_flow(kind, {"depth": 2, "width": 2})
    batches = torch.from_numpy(Ensemble(source, 1, 1).draw(32 * 256)).split(256)
    gaps = gradients(
        flow,
        lambda phi: couplings.likelihood(flow, LATTICE, phi, 1) + flow.log_prob(LATTICE, phi).mean() / LATTICE.sites,
        batches,
    )
    return (gaps.mean(0) / (gaps.std(0) / len(gaps) ** 0.5 + 1e-9)).abs().max()


@pytest.mark.parametrize("kind", ["slice", "checkerboard"])
def test_the_path_gradient_is_that_of_the_likelihood(kind):
    assert largest_pull(kind, LATTICE) < 5  # the largest of a few hundred t-variates with 31 degrees of freedom
    assert largest_pull(kind, Lattice((3, 4), 4.0)) > 10  # the identity holds only under p


def test_the_path_gradient_of_a_good_model_has_less_noise():
    flow, lattice = as_flow("slice")[1], Lattice(8, 6.0)
    batches = torch.from_numpy(Ensemble(lattice, 1, 1).draw(32)).split(4)
    path = gradients(flow, lambda phi: couplings.likelihood(flow, lattice, phi, 1), batches)
    plain = gradients(flow, lambda phi: -flow.log_prob(lattice, phi).mean() / lattice.sites, batches)
    assert path.var(0).sum() < plain.var(0).sum() / 5


def test_soap_by_layer_is_soap_on_each_convolution_with_its_bias():
    flow = new_flow("slice", {"depth": 2, "width": 4, "batch_norm": True})
    before, conv = deepcopy(flow), flow.nets[1].conv
    matrix = torch.cat([conv.weight.flatten(1), conv.bias[:, None]], 1).detach()
    ours, plain = couplings.soap_by_layer(list(flow.parameters()), 0.1), soap([matrix], 0.1)
    generator = torch.Generator().manual_seed(0)
    for _ in range(3):
        for parameter in flow.parameters():
            parameter.grad = torch.randn(parameter.shape, generator=generator)
        matrix.grad = torch.cat([conv.weight.grad.flatten(1), conv.bias.grad[:, None]], 1)
        ours.step(), plain.step()
    assert torch.equal(torch.cat([conv.weight.flatten(1), conv.bias[:, None]], 1), matrix)
    assert all((new != old).all() for new, old in zip(flow.parameters(), before.parameters(), strict=True))
