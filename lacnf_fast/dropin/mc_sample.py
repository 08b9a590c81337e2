"""The author's `mc_sample` module: the symmetrized chain, and observables of raw fields."""

import torch
from torch import Tensor, nn

from lacnf_fast import lattice as lattices
from lacnf_fast import native
from lacnf_fast.backends.choose import checked_device
from lacnf_fast.backends.symmetrized import Symmetrized
from lacnf_fast.chains.flow import FlowChain
from lacnf_fast.dropin.common import Device, draw, engine, fresh_seed, weight_of
from lacnf_fast.dropin.l_acnf import Lattice, l_ACNF, logprob_fn, sample_fn, train
from lacnf_fast.errors import InputError, whole_number
from lacnf_fast.streams import Streams

__all__ = [
    "Lattice",
    "greens_function",
    "greens_function2",
    "ising_energy",
    "l_ACNF",
    "logprob_fn",
    "metropolis",
    "pole_mass",
    "sample_fn",
    "sample_symmetric",
    "susceptibilty",
    "symmetry_transform",
    "train",
]


@torch.no_grad()
def sample_symmetric(
    lattice: Lattice, net: nn.Module, batch: int = 100, device: Device = "cpu"
) -> tuple[Tensor, Tensor, Tensor]:
    """Draws from q averaged over the 16 rotations, reflections and sign flips: fields, log q and the action."""
    backend = Symmetrized(engine(lattice, net, device), even=False)
    phi, logq = draw(backend, net, batch)
    return phi, logq, backend.lattice.action(phi)


@torch.no_grad()
def metropolis(
    lattice: Lattice, net: nn.Module, batch: int = 200, steps: int = 10000, device: Device = "cpu"
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """An exact, symmetrized chain, in equilibrium from its first row: φ, rejected (0 or 1), G(0), χ₂ and E.

    `steps` is rounded down to whole batches. The chain does not otherwise depend on `batch`.
    """
    batch, steps = whole_number("batch", batch), whole_number("steps", steps)
    if steps < batch:
        raise InputError(f"steps must be at least one batch of {batch}, not {steps}")
    backend = Symmetrized(engine(lattice, net, device), even=False)
    target, steps = backend.lattice, steps - steps % batch
    native.require_memory(4 * steps * target.sites, f"keeping {steps} fields", "use FastSampler.run, which keeps none")
    chain = FlowChain(backend, Streams(fresh_seed(), target), torch.get_num_threads())
    record = chain.empty_record(steps, fields=True)
    chain.start()
    chain.advance(record)
    rows = {name: torch.from_numpy(column[:, 0]) for name, column in record.items()}
    square, _, links = rows["sums"].T / target.sites
    chi2 = rows["slices"].double().sum(1).square() / target.sites
    series = rows["fields"], 1 - rows["accepted"], square, chi2, links / 2
    return tuple(values.to(backend.device, weight_of(net).dtype) for values in series)  # type: ignore[return-value]


def greens_function2(phi: Tensor, device: Device = "cpu") -> Tensor:
    """[batch, L, L] → [batch, L, L]: each sample's (1/N) Σ_r′ φ(r′) φ(r′ + r)."""
    phi = _fields(phi).to(checked_device(device))
    modes = torch.fft.rfft2(phi, norm="ortho")
    return torch.fft.irfft2(modes.real.square() + modes.imag.square(), phi.shape[-2:])


def greens_function(phi: Tensor, device: Device = "cpu") -> Tensor:
    """[batch, L, L] → [L, L]: the connected correlator, with each site's sample mean subtracted."""
    phi = _fields(phi)
    if phi.ndim != 3:
        raise InputError(f"phi must have shape [batch, L, L], not {list(phi.shape)}")
    return greens_function2(phi - phi.mean(0), device).mean(0)


def symmetry_transform(phi: Tensor) -> Tensor:
    """A uniformly random rotation, reflection and sign flip of one field [L, L]."""
    phi = _fields(phi)
    group = lattices.Lattice(tuple(phi.shape[-2:]), lam=1).symmetries()
    return group[fresh_seed() % len(group)](phi.reshape(-1, *phi.shape[-2:])).reshape(phi.shape)


def pole_mass(G_t: Tensor) -> Tensor:
    """The zero-momentum correlator [L] → the effective mass at t = 1 … L − 2."""
    G_t = torch.as_tensor(G_t)
    return torch.arccosh((G_t[..., :-2] + G_t[..., 2:]) / (2 * G_t[..., 1:-1]))


def susceptibilty(G: Tensor) -> Tensor:
    """Σ_r G(r), under the author's spelling."""
    return G.sum((-2, -1))


def ising_energy(G: Tensor) -> Tensor:
    return (G[..., 1, 0] + G[..., 0, 1]) / 2


def _fields(phi: Tensor) -> Tensor:
    if len(shape := tuple(getattr(phi, "shape", ()))) < 2 or 0 in shape:
        raise InputError(f"phi must be a tensor of shape [batch, L, L], not {list(shape) or type(phi).__name__}")
    return lattices.Lattice(shape[-2:], lam=1).fields(phi)
