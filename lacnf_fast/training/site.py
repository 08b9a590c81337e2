"""How the site flow is trained: teacher-forced, on cluster samples."""

import numpy as np
import torch
from torch import Tensor

from lacnf_fast import _site, native
from lacnf_fast.backends.site_program import compile_program
from lacnf_fast.flows.site import SiteFlow
from lacnf_fast.lattice import Lattice
from lacnf_fast.training.recipe import Recipe

PULL_LIMIT = 4.0  # a trained model's pulls are near 0.03; an untrained one's can grow from site to site without bound
FORCE_WEIGHT = 0.03


def path_gradient(
    flow: SiteFlow, lattice: Lattice, table: Tensor, phi: Tensor, threads: int, limit: float = PULL_LIMIT
) -> tuple[Tensor, Tensor]:
    """The gradient of KL(p‖q) in the table [N, row], and log q + S [n] up to a constant."""
    program = compile_program(flow.taps(lattice.shape, lattice.periodic), share_slots=False)
    shards, mismatch = np.zeros((min(threads, -(-len(phi) // 16)), *table.shape), np.float32), np.empty(len(phi))
    model = flow.width, program, table.detach().numpy()
    _site.gradient(native.instruction_set(), *model, lattice.coefficients, limit, phi.numpy(), mismatch, shards)
    return torch.from_numpy(shards[0] if len(shards) == 1 else shards.sum(0)).div_(len(phi)), torch.from_numpy(mismatch)


def force_loss(flow: SiteFlow, lattice: Lattice, phi: Tensor) -> Tensor:
    """The spread of log q + S and of its gradient in φ, per site. It needs only autograd, so it runs on a GPU."""
    phi = phi.detach().requires_grad_()
    mismatch = flow.log_prob(lattice, phi) + lattice.action(phi)
    (force,) = torch.autograd.grad(mismatch.sum(), phi, create_graph=True)
    return (mismatch.var() / lattice.sites + FORCE_WEIGHT * force.square().mean()).sqrt()


def loss(flow: SiteFlow, lattice: Lattice, phi: Tensor, threads: int) -> Tensor:
    """A scalar whose gradient is that of the root of the error per site, so that easy lattices of a range count too."""
    if phi.device.type != "cpu":
        return force_loss(flow, lattice, phi)
    table = flow.table(lattice)
    gradient, mismatch = path_gradient(flow, lattice, table, phi.contiguous(), threads)
    return table.flatten() @ gradient.flatten() / float(mismatch.var() * lattice.sites + 1e-12) ** 0.5


RECIPE = Recipe(loss, lr=6e-3, batch_sites=2**15, steps=4000, min_batch=16, native=True, probe_sites=2**21)
