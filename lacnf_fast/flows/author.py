"""Checkpoints and modules of the l-ACNF paper's code. No pickled code is ever executed."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from numpy._core.multiarray import _reconstruct, scalar
from torch import Tensor

from lacnf_fast.errors import InputError
from lacnf_fast.flows.base import Flow
from lacnf_fast.flows.weights import fill
from lacnf_fast.storage.models import new_flow

WRAPPER_PREFIX = re.compile(r"^((module|_orig_mod)\.)+")  # left by DataParallel and by torch.compile
COUPLING_SCALE = re.compile(r"realnvp\.s_scale\.\d+")
FIRST_LAYERS = {"slice": "nets.0.0.bias", "checkerboard": "init_layer.0.bias"}

# What NumPy scalars and arrays, such as a loss saved beside the weights, need; under their names in NumPy 1 too.
NUMPY_DATA: list[Any] = [
    *((f, f"numpy.{core}.multiarray.{f.__name__}") for f in (scalar, _reconstruct) for core in ("core", "_core")),
    *(type(np.dtype(code)) for code in "?bhilqBHILQefd"),
    np.dtype,
    np.ndarray,
]


def read_checkpoint(path: Path) -> Flow:
    try:
        with torch.serialization.safe_globals(NUMPY_DATA), warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except UnpicklingError:
        raise InputError(
            f"{path} is damaged, or holds pickled objects, which are never loaded; save net.state_dict() instead"
        ) from None
    except Exception as error:  # a damaged archive can raise almost anything
        raise InputError(f"{path} is truncated, damaged or not a checkpoint ({type(error).__name__})") from None
    return from_state_dict(content, str(path))


def from_state_dict(content: Any, source: str = "the state dict") -> Flow:
    """The flow that a state dict describes. It may also be one entry of a dict, beside an optimizer's state."""
    nested = list(content.values()) if isinstance(content, Mapping) else []
    found = [
        (kind, weights)
        for weights in map(bare_weights, [content, *nested])
        for kind, first_layer in FIRST_LAYERS.items()
        if first_layer in weights
    ]
    if not found:
        raise InputError(f"{source} holds neither a slice flow (l_ACNF) nor a checkerboard flow (CNF_2D)")
    if len(found) > 1:
        raise InputError(f"{source} holds {len(found)} models; pass the state dict of one of them")
    ((kind, weights),) = found
    depth = sum(COUPLING_SCALE.fullmatch(name) is not None for name in weights)
    config = {"depth": depth, "width": weights[FIRST_LAYERS[kind]].numel()}
    if kind == "slice":
        config["batch_norm"] = any(".bn." in name for name in weights)
    try:
        flow = new_flow(kind, config)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    fill(flow, weights, source)
    return flow


def bare_weights(state: Any) -> dict[str, Tensor]:
    """The tensors and NumPy values of a state dict, without the prefixes of wrappers."""
    if not isinstance(state, Mapping):
        return {}
    return {
        WRAPPER_PREFIX.sub("", str(name)): value if isinstance(value, Tensor) else torch.tensor(np.array(value))
        for name, value in state.items()
        if isinstance(value, Tensor) or (isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fiu")
    }
