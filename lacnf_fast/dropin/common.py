"""What `l_acnf` and `cnf_2d` share: everything but the network."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, compress
from typing import Any

import torch
from torch import Tensor, nn

from lacnf_fast import lattice as lattices
from lacnf_fast import native, streams, training
from lacnf_fast.backends.base import Backend
from lacnf_fast.backends.choose import checked_device
from lacnf_fast.dropin.engines import backend_of
from lacnf_fast.errors import InputError, whole_number
from lacnf_fast.flows.author import bare_weights
from lacnf_fast.flows.base import Flow
from lacnf_fast.flows.load import as_flow
from lacnf_fast.training.couplings import PAPER_POOL, paper_recipe

TRAINING_COUPLINGS = (4.75, 5.45)

type Device = str | torch.device


class Lattice:
    """An L × L lattice with quartic coupling `g`. Its attributes may be changed between calls."""

    def __init__(self, L: int, g: float, pbc: bool = True, m_2: float = -4) -> None:
        self.L, self.g, self.pbc, self.m_2 = L, g, pbc, m_2
        theory(self)

    def S(self, phi: Tensor) -> Tensor:
        return theory(self).action(phi)

    def KL_loss(self, phi: Tensor, logq: Tensor) -> Tensor:
        """log q + S of each sample."""
        return logq + self.S(phi)

    def ESS(self, phi: Tensor, logq: Tensor) -> Tensor:
        """(Σw)² / (n Σw²)"""
        shares = torch.softmax(-self.KL_loss(phi, logq), 0)
        return 1 / (len(shares) * shares.square().sum())


class Net(nn.Module):
    """Takes a state dict as DataParallel or torch.compile left it, too."""

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        return super().load_state_dict(bare_weights(state_dict), strict, assign)


def sample_fn(lattice: Lattice, net: nn.Module, batch: int = 100, device: Device = "cpu") -> tuple[Tensor, Tensor]:
    """Proposals [batch, L, L] and their log q: differentiable, or under `no_grad` from the fast engine."""
    if not (isinstance(net, Flow) and needs_gradient(net)):
        return draw(engine(lattice, net, device), net, batch)
    target, where = theory(lattice), device_of(device)
    noise = streams.normal(fresh_seed(), 0, checked_batch(batch, target), target.shape)
    phi, logq = net.transform(target, torch.from_numpy(noise).to(weight_of(net)))
    return phi.to(where), logq.to(where, phi.dtype)


def logprob_fn(lattice: Lattice, net: nn.Module, phi: Tensor) -> Tensor:
    """log q of fields [batch, L, L]. Each value depends on its own field alone."""
    target, like = theory(lattice), weight_of(net)
    phi = target.fields(phi)
    rows = phi.reshape(-1, *target.shape)
    if not len(rows):
        logq = rows.new_empty(0)
    elif isinstance(net, Flow) and needs_gradient(net, phi):
        logq = net.log_prob(target, rows.to(like))
    else:
        logq = engine(lattice, net, phi.device).log_prob(rows.detach().float().contiguous())
    return logq.to(phi.device, like.dtype).view(phi.shape[:-2])


def train(
    lattice: Lattice,
    net: nn.Module,
    batch: int = 100,
    epochs: int = 100,
    lr: float = 0.01,
    schedule_int: int = 400,
    device: Device = "cpu",
) -> None:
    """Trains `net` in place by the paper's recipe: reverse KL, at couplings spread evenly over 4.75 … 5.45."""
    if not (epochs := whole_number("epochs", epochs, least=0)):
        return
    weight_of(net)
    _, flow = as_flow(net)
    present = bare_weights(net.state_dict(keep_vars=True))  # the net's own tensors, however that is wrapped
    if not any(free := [present[name].requires_grad for name, _ in flow.named_parameters()]):
        raise InputError("the net has nothing to train: none of its parameters requires a gradient")

    def adam(parameters: list[Tensor], lr: float) -> torch.optim.Optimizer:
        return torch.optim.Adam(compress(parameters, free), lr)

    low, high = (replace(theory(lattice), lam=lam) for lam in TRAINING_COUPLINGS)
    recipe = paper_recipe(flow.kind, whole_number("schedule_int", schedule_int))
    trained = training.train(
        training.lattice_range(low, high, min(epochs, PAPER_POOL), even=True),
        flow,
        recipe=replace(recipe, optimizer=adam, min_batch=whole_number("batch", batch), keep_best=False),
        steps=epochs,
        lr=lr,
        seed=fresh_seed(),
        threads=torch.get_num_threads(),
        device=device_of(device),
        progress=True,
        parallel=False,
    )
    for name, weights in trained.flow.state_dict().items():
        present[name].detach().copy_(weights)


def theory(lattice: Any) -> lattices.Lattice:
    return lattices.Lattice.of(lattice).standard


def fresh_seed() -> int:
    """From PyTorch's global generator, so that `torch.manual_seed` repeats a script."""
    return int(torch.randint(2**62, (), device="cpu"))


def weight_of(net: nn.Module) -> Tensor:
    if not isinstance(net, nn.Module) or (weight := next(net.parameters(), None)) is None:
        raise InputError(f"net must be an l_ACNF or a CNF_2D, not {type(net).__name__}")
    return weight


def needs_gradient(net: nn.Module, *inputs: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in chain(inputs, net.parameters()))


def checked_batch(batch: int, lattice: lattices.Lattice) -> int:
    batch = whole_number("batch", batch)
    native.require_memory(4 * batch * lattice.sites, f"a batch of {batch} fields", "ask for fewer")
    return batch


def device_of(device: Device | None) -> torch.device:
    return checked_device(device) or torch.get_default_device()


def engine(lattice: Lattice, net: nn.Module, device: Device) -> Backend:
    weight_of(net)
    return backend_of(net, theory(lattice), device_of(device))


def draw(backend: Backend, net: nn.Module, batch: int) -> tuple[Tensor, Tensor]:
    phi, logq = backend.sample(fresh_seed(), 0, checked_batch(batch, backend.lattice))
    dtype = weight_of(net).dtype
    return phi.to(dtype), logq.to(dtype)
