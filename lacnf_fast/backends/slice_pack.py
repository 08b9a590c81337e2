"""A slice flow on one lattice as plain tensors: its weights, and all that does not depend on the sample.

Write W for the width, H = W/2, D for the depth and [T, L] for the lattice's shape. Matrices are [inputs, outputs], and
the three taps k of a convolution read the sites x − 1, x, x + 1: circularly, or as zeros beyond an open edge.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from lacnf_fast import native
from lacnf_fast.flows.batch_norm import Table
from lacnf_fast.flows.settings import without_autocast
from lacnf_fast.flows.slice import SliceFlow
from lacnf_fast.lattice import Lattice


@dataclass(frozen=True)
class SlicePack:
    """Contiguous float32 tensors that share no memory with the flow. With `*` a convolution, slice t ≥ 1 has

        h0 = ELU(previous * stem[0] + first * stem[1] + stem_bias[t, 0 if x = 0 else 2 if x = L − 1 else 1])
        y = (h * block_conv[b]) · block_scale[t, b] + block_shift[t, b] [+ skip @ block_skip[b − 2]]
        block b = gate(LeakyReLU(celu(y) @ block_hidden[b] + bias) @ block_gate[b] + bias)

    and the features as in `SliceFlow.features`. Net j (0 for s, 1 for t) of coupling i is

        y = features @ projection[i, j] + projection_bias[i, j] + frozen * net_conv[i, j]
        gate(LeakyReLU(celu(y) @ net_hidden[i, j] + bias) * net_gate[i, j] + bias) @ net_out[i, j] + bias

    On slice 0, `first_projection[x, i, j]` stands for the first two terms of y.
    """

    stem: Tensor  # [2, 3, W]; stem[1] is zero on an open lattice
    stem_bias: Tensor  # [T, 3, W]: the bias and what t and λ contribute
    block_conv: Tensor  # [4, 3, W, H]
    block_scale: Tensor  # [T, 4, H]
    block_shift: Tensor  # [T, 4, H], with the biases of the convolution and of the skip
    block_skip: Tensor  # [2, W, H]
    block_hidden: Tensor  # [4, W, W]
    block_hidden_bias: Tensor  # [4, W]
    block_gate: Tensor  # [4, W, 2W]
    block_gate_bias: Tensor  # [4, 2W]
    projection: Tensor  # [D, 2, W, H]
    projection_bias: Tensor  # [D, 2, H], with the bias of `net_conv`
    first_features: Tensor  # [L, W]: those of slice 0
    first_projection: Tensor  # [L, D, 2, H]
    net_conv: Tensor  # [D, 2, 3, H]
    net_hidden: Tensor  # [D, 2, W, W]
    net_hidden_bias: Tensor  # [D, 2, W]
    net_gate: Tensor  # [D, 2, 3, W, 2W]
    net_gate_bias: Tensor  # [D, 2, 2W]
    net_out: Tensor  # [D, 2, W]
    net_out_bias: Tensor  # [D, 2]
    s_scale: Tensor  # [D]


def multiply_adds(depth: int, width: int, shape: tuple[int, ...]) -> int:
    """Those in the matrix products of one sample, when slice 0's features are cached and gates skip frozen sites."""
    times, length = shape
    updated = sum((length + 1 - i % 2) // 2 for i in range(depth))
    return width**2 * ((times - 1) * length * (19 + depth) + times * (2 * depth * length + 12 * updated))


@torch.no_grad()
@without_autocast(torch.device("cpu"))
def pack(flow: SliceFlow, lattice: Lattice, device: torch.device | None = None) -> SlicePack:
    """On the CPU, wherever the flow is. `device` is where to measure BatchNorm's statistics."""
    (times, length), depth, width = lattice.shape, flow.depth, flow.width
    size = 4 * width * (16 * times + (2 * depth + 12) * length)
    native.require_memory(size, f"a slice flow of width {width} on {lattice}", "use a narrower model")
    weights = {key: value.to("cpu", torch.float32) for key, value in flow.state_dict().items()}

    def tensor(key: str) -> Tensor:
        value = weights[key]
        return value.permute(2, 1, 0).squeeze(0) if value.ndim == 3 else value

    def blocks(key: str, which: range = range(1, 5)) -> Tensor:
        return torch.stack([tensor(f"nets.{b}.{key}") for b in which])

    def nets(key: str) -> Tensor:
        return torch.stack([torch.stack([tensor(f"realnvp.{j}.{i}.{key}") for j in "st"]) for i in range(depth)])

    table = flow.normalization(lattice, device)
    scale, shift = (part.to("cpu", torch.float32) for part in table)
    shift = shift + scale * blocks("conv.bias")
    shift[:, 2:] += blocks("skip_net.bias", range(3, 5))

    stem = tensor("nets.0.0.weight").transpose(0, 1)  # [5 inputs, 3, W]
    t, wraps = torch.arange(times, dtype=torch.float32, device="cpu"), float(lattice.periodic)
    scalars = torch.stack([t / times, (t == 0).float(), torch.full_like(t, lattice.lam)], 1)
    inside = stem.new_tensor([[wraps, 1, 1], [1, 1, 1], [1, 1, wraps]])  # the taps that exist, for each kind of site

    zeros = table[0].new_zeros(length, 1, 1)
    with without_autocast(zeros.device):
        first_features = flow.features(lattice, slice(0, 1), zeros, zeros, Table(*table))
    first_features = first_features[..., 0, 0].to("cpu", torch.float32)
    projection, projection_bias = nets("skip_net.weight"), nets("skip_net.bias") + nets("conv.bias")

    tensors = {
        "stem": torch.stack([stem[0], wraps * stem[1]]),
        "stem_bias": torch.einsum("tc,ek,ckw->tew", scalars, inside, stem[2:]) + tensor("nets.0.0.bias"),
        "block_conv": blocks("conv.weight"),
        "block_scale": scale.clone(),
        "block_shift": shift,
        "block_skip": blocks("skip_net.weight", range(3, 5)),
        "block_hidden": blocks("conv1.weight"),
        "block_hidden_bias": blocks("conv1.bias"),
        "block_gate": blocks("conv2.weight"),
        "block_gate_bias": blocks("conv2.bias"),
        "projection": projection,
        "projection_bias": projection_bias,
        "first_features": first_features.T,
        "first_projection": torch.einsum("wx,ijwh->xijh", first_features, projection) + projection_bias,
        "net_conv": nets("conv.weight").squeeze(3),
        "net_hidden": nets("conv1.weight"),
        "net_hidden_bias": nets("conv1.bias"),
        "net_gate": nets("conv2.weight"),
        "net_gate_bias": nets("conv2.bias"),
        "net_out": nets("conv3.weight").squeeze(3),
        "net_out_bias": nets("conv3.bias").squeeze(2),
        "s_scale": torch.stack([tensor(f"realnvp.s_scale.{i}") for i in range(depth)]),
    }
    return SlicePack(**{name: value.contiguous() for name, value in tensors.items()})
