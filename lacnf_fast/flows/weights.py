"""A module's weights as a whole."""

from collections.abc import Mapping
from hashlib import sha256

import torch
from torch import Tensor, nn

from lacnf_fast.errors import InputError


def digest(module: nn.Module) -> str:
    """Changes whenever a weight does, even through `.data`, which PyTorch's version counters miss."""
    state = sha256()
    for name, tensor in module.state_dict().items():
        state.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        state.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return state.hexdigest()


def fill(module: nn.Module, weights: Mapping[str, Tensor], source: str) -> None:
    """`load_state_dict`, with one line that names `source` and the first thing that is wrong."""
    expected = module.state_dict()
    if missing := expected.keys() - weights.keys():
        raise InputError(f"{source} lacks the weights {min(missing)!r}")
    if extra := weights.keys() - expected.keys():
        raise InputError(f"{source} has weights that do not belong to its model: {min(extra)!r}")
    for name, tensor in weights.items():
        if tensor.shape != expected[name].shape:
            raise InputError(f"{source}: {name!r} has shape {list(tensor.shape)}, not {list(expected[name].shape)}")
    module.load_state_dict(weights)
    require_finite(module, source)


@torch.no_grad()
def all_finite(module: nn.Module) -> bool:
    values = torch.cat([parameter.reshape(-1) for parameter in module.parameters()])
    return all(bound.isfinite() for bound in values.aminmax())


def require_finite(module: nn.Module, source: str) -> None:
    if all_finite(module):
        return
    for name, parameter in module.named_parameters():
        if not parameter.isfinite().all():
            raise InputError(f"{source}: the weights {name!r} contain NaN or infinite values")
