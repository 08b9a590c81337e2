"""A module's weights as a whole."""

from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lacnf_fast.errors import InputError

INITIALIZERS = {torch.randn, Tensor.normal_, Tensor.uniform_, nn.init.uniform_, nn.init.kaiming_uniform_}


class OwnGenerator(TorchFunctionMode):
    """Within it, this thread draws initial weights from `seed`.

    Seeding the global generator and restoring it would make other threads repeat their random numbers.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}) | ({"generator": self.generator} if func in INITIALIZERS else {}))


def digest(weights: nn.Module | Mapping[str, Tensor]) -> str:
    """Changes whenever a weight does, even through `.data`, which PyTorch's version counters miss."""
    state = sha256()
    for name, tensor in (weights.state_dict() if isinstance(weights, nn.Module) else weights).items():
        state.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        state.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return state.hexdigest()


def fill(module: nn.Module, weights: Mapping[str, Tensor], source: str) -> list[str]:
    """`load_state_dict`, with one line that names `source` and the first fault. Gives the module's keys."""
    expected = module.state_dict()
    if missing := expected.keys() - weights.keys():
        raise InputError(f"{source} lacks the weights {min(missing)!r}")
    if extra := weights.keys() - expected.keys():
        raise InputError(f"{source} has weights that do not belong to its model: {min(extra)!r}")
    for name, tensor in weights.items():
        if tensor.shape != expected[name].shape:
            raise InputError(f"{source}: {name!r} has shape {list(tensor.shape)}, not {list(expected[name].shape)}")
        expected[name].copy_(tensor.detach())
    require_finite(module, source)
    return list(expected)


@torch.no_grad()
def all_finite(module: nn.Module) -> bool:
    values = [parameter.reshape(-1) for parameter in module.parameters()]
    return not values or all(bound.isfinite() for bound in torch.cat(values).aminmax())


def require_finite(module: nn.Module, source: str) -> None:
    if not all_finite(module):
        name = next(name for name, parameter in module.named_parameters() if not parameter.isfinite().all())
        raise InputError(f"{source}: the weights {name!r} contain NaN or infinite values")
