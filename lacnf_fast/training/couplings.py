"""The recipes of the slice flow and the checkerboard flow: a fast one, and the paper's."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from lacnf_fast.flows.checkerboard import CheckerboardFlow
from lacnf_fast.flows.slice import SliceFlow
from lacnf_fast.lattice import Lattice
from lacnf_fast.training.recipe import Recipe, soap

PAPER_POOL = 1024  # evenly spread couplings, which stand in for a fresh λ at every step
BATCH_NORM_SAMPLES = 64  # fewer make a slice's statistics too noisy to stand for the frozen ones


def action(lattice: Lattice, phi: Tensor) -> Tensor:
    """Unlike `Lattice.action` this lets a NaN through, for the loop to skip the step."""
    sums = lattice.sums(phi)
    return sums @ sums.new_tensor(lattice.coefficients)


def likelihood(flow: SliceFlow | CheckerboardFlow, lattice: Lattice, phi: Tensor, threads: int) -> Tensor:
    """A scalar whose gradient estimates that of −⟨log q⟩ per site, from equilibrium fields.

    It is the path gradient. With z = f(φ) and F the force ∇ log p of the target carried over to z, the gradient is
    ⟨(F + z) · ∂z/∂θ⟩, by an integration by parts under p. F + z vanishes as q nears p, and the noise with it; that of
    the plain estimate does not. F follows the fields through each coupling y = (x − t) exp(−s).
    """
    with torch.enable_grad():
        (force,) = torch.autograd.grad(-action(lattice, leaf := phi.detach().requires_grad_()).sum(), leaf)
    if isinstance(flow, SliceFlow):
        x, features, grid = flow.conditioned(lattice, phi, flow.batch_statistics())
        force = without_later_slices(force).permute(2, 1, 0)
    else:
        x, features, grid = flow.conditioned(lattice, phi)
        force = force.flatten(1).T
    x = x.detach().requires_grad_()
    for i in reversed(range(flow.depth)):
        s, t = flow.realnvp.affine(i, x, features, grid)
        y, scaled = (x - t) * (-s).exp(), force * s.detach().exp()
        (through_frozen,) = torch.autograd.grad([s, t], x, [scaled * y.detach() + 1, force], retain_graph=True)
        x, force = y, scaled + through_frozen
    return (x * (force + x).detach()).mean()


def without_later_slices(force: Tensor) -> Tensor:
    """The force [n, T, X] on a slice holds 2φ of the next one, which the slice's own density cannot know.

    The force on that next slice has mean zero given all earlier ones, and is about −⟨force²⟩ times the unknown part
    of its φ. Adding it cancels half of the noise, and leaves the mean alone.
    """
    later = torch.nn.functional.pad(force[:, 1:], (0, 0, 0, 1))
    return force + 2 * later / force.square().mean()


def reverse_kl(flow: SliceFlow | CheckerboardFlow, lattice: Lattice, noise: Tensor, threads: int) -> Tensor:
    """⟨log q + S⟩ over the flow's own draws."""
    training = (flow.batch_statistics(),) if isinstance(flow, SliceFlow) else ()
    phi, log_q = flow.transform(lattice, noise, *training)
    return (log_q + action(lattice, phi)).mean()


def step_schedule(interval: int, done: float, step: int) -> float:
    return 0.4 ** (step // interval)


def soap_by_layer(parameters: list[Tensor], lr: float) -> torch.optim.Optimizer:
    """SOAP on one matrix per convolution, [outputs, inputs · taps + 1], with the bias as its last column.

    That preconditions the bias with the weights, and halves the tensors that the optimizer loops over.
    """
    layers: list[list[Tensor]] = []
    for parameter in parameters:
        is_bias = parameter.ndim == 1 and layers and layers[-1][-1].ndim > 2
        is_scale = parameter.ndim == 0 and layers and layers[-1][-1].ndim == 0
        layers[-1].append(parameter) if is_bias or is_scale else layers.append([parameter])

    def joined(tensors: list[Tensor]) -> Tensor:
        return torch.cat([tensor.reshape(len(tensor) if tensor.ndim else 1, -1) for tensor in tensors], 1)

    matrices = [joined(layer).detach() for layer in layers]

    @torch.no_grad()
    def gather(*_: object) -> None:
        for matrix, layer in zip(matrices, layers, strict=True):
            matrix.grad = joined([parameter.grad for parameter in layer])  # type: ignore[misc]

    @torch.no_grad()
    def scatter(*_: object) -> None:
        for matrix, layer in zip(matrices, layers, strict=True):
            columns = matrix.split([parameter.numel() // len(matrix) for parameter in layer], 1)
            for parameter, values in zip(layer, columns, strict=True):
                parameter.copy_(values.view_as(parameter))

    optimizer = soap(matrices, lr)
    optimizer.register_step_pre_hook(gather)
    optimizer.register_step_post_hook(scatter)
    return optimizer


def fast_recipe(kind: str, batch_norm: bool = False) -> Recipe:
    recipe = Recipe(likelihood, lr=2e-2, batch_sites=2048, steps=5000, optimizer=soap_by_layer, probe_sites=2**16)
    if kind == "checkerboard":  # probed by PyTorch, which is slow
        return replace(recipe, probe_sites=2**14, probe_lattices=2)
    return replace(recipe, min_batch=BATCH_NORM_SAMPLES, probe_lattices=2) if batch_norm else recipe


def paper_recipe(kind: str, interval: int | None = None) -> Recipe:
    """Models 1 and 3: Adam on batches of 128, with the rate multiplied by 0.4 every `interval` steps."""
    sliced = kind == "slice"
    return Recipe(
        reverse_kl,
        lr=1e-3,
        batch_sites=1,
        min_batch=128,
        steps=9000 if sliced else 4000,
        optimizer=torch.optim.Adam,
        schedule=partial(step_schedule, interval or (1500 if sliced else 2000)),
        config={"depth": 8, "width": 128, "batch_norm": True} if sliced else {"depth": 12, "width": 128},
        from_noise=True,
        clip=False,
        probe_lattices=1,
        probe_sites=2**16,
    )
