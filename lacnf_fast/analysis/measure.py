"""Users' own observables: functions of a batch of fields."""

from __future__ import annotations

__lazy_modules__ = ["torch"]

import sys
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import numpy as np
import torch

from lacnf_fast.analysis.observables import RESERVED
from lacnf_fast.analysis.replica import MEASURED, Replica
from lacnf_fast.chains.base import Record
from lacnf_fast.errors import InputError
from lacnf_fast.lattice import Lattice

BATCH_SITES = 2**20  # enough to repay a call of a user's function
CACHED_SITES = 2**15

type Function = Callable[[torch.Tensor], Any]
type Functions = Function | Mapping[str, Function]


class Measure:
    """A function, or a dict of them. Each maps a tensor [n, *shape] to an array [n, ...], or to a dict of those."""

    def __init__(self, functions: Functions) -> None:
        if not isinstance(functions, Mapping):
            name = getattr(functions, "__name__", "")
            functions = {name if name.isidentifier() and name not in RESERVED else "measure": functions}
        for name, function in functions.items():
            if not callable(function):
                kind = type(function).__name__
                raise InputError(f"measure must be a function of a batch of fields, or a dict of them, not {kind}")
            _column(name)
        self.functions = dict(functions)
        self._shapes: dict[str, tuple[int, ...]] | None = None

    def __call__(self, fields: np.ndarray) -> Record:
        """Fields [rows, chains, *shape] → float64 columns [rows, chains, ...]."""
        flat = fields.reshape(-1, *fields.shape[2:])
        batch = max(1, BATCH_SITES // flat[0].size)
        found = [self._batch(flat[start : start + batch]) for start in range(0, len(flat), batch)]
        columns = {name: np.concatenate([values[name] for values in found]) for name in found[0]}
        return {name: values.reshape(*fields.shape[:2], *values.shape[1:]) for name, values in columns.items()}

    def replica(self, replica: Replica) -> Replica:
        """The measurements alone, of a replica's kept fields."""
        rows = max(1, BATCH_SITES // replica.record["fields"][0].size)
        found = [self(block["fields"]) for block in replica.blocks(rows)]
        return Replica({name: np.concatenate([columns[name] for columns in found]) for name in found[0]}, replica.info)

    def _batch(self, fields: np.ndarray) -> Record:
        columns = {}
        for label, function in self.functions.items():
            result = function(_tensor(fields))  # a copy each, since a function may work in place
            for name, values in (result if isinstance(result, Mapping) else {label: result}).items():
                columns[_column(name)] = _values(name, values, len(fields))
        shapes = {name: values.shape[1:] for name, values in columns.items()}
        if self._shapes not in (None, shapes):
            raise InputError("measure must give the same names and shapes for every batch of fields")
        self._shapes = shapes
        return columns


def record_of(lattice: Lattice, fields: Any, source: str) -> Record:
    """The record of one chain whose fields [n, *shape] were made elsewhere."""
    fields = as_array(fields)
    if fields.shape[1:] != lattice.shape or not len(fields):
        wanted = ", ".join(map(str, lattice.shape))
        raise InputError(f"{source} must have shape [n, {wanted}], not {list(fields.shape)}")
    if fields.dtype.kind != "f":
        raise InputError(f"{source} must hold real floats, not {fields.dtype}")
    sums, slices = np.empty((len(fields), 1, 3)), np.empty((len(fields), 1, lattice.shape[0]), np.float32)
    whole, batch = Replica({"fields": fields[:, None]}, {}), max(1, CACHED_SITES // lattice.sites)
    with np.errstate(over="ignore", invalid="ignore"):
        for start, block in zip(count(0, batch), whole.blocks(batch), strict=False):
            phi, rows = block["fields"].astype(np.float64, "C"), slice(start, start + batch)
            sums[rows], slices[rows] = lattice.sums(phi), np.einsum("...x->...", phi.reshape(*slices[rows].shape, -1))
            if not (np.isfinite(sums[rows]).all() and np.isfinite(slices[rows]).all()):
                raise InputError(f"{source} contains NaN or infinite values, or ones whose sums overflow")
    return {"sums": sums, "slices": slices, **whole.record}


def is_tensor(values: Any) -> bool:
    """Without importing PyTorch, which takes seconds."""
    return "torch" in sys.modules and isinstance(values, torch.Tensor)


def as_array(values: Any) -> np.ndarray:
    """Also of a tensor on any device. NumPy has no bf16, so that becomes float32."""
    if is_tensor(values):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asanyarray(values)


def _tensor(fields: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(fields, np.float32 if fields.itemsize <= 4 else np.float64, order="C"))


def _column(name: Any) -> str:
    if not isinstance(name, str) or not name.isprintable() or not 0 < len(name.encode()) <= 64:
        raise InputError(f"an observable's name must be a line of 1 to 64 bytes, not {name!r}")
    if name in RESERVED:
        raise InputError(f"{name!r} is the name of a standard observable; give yours another")
    return MEASURED + name


def _values(name: str, values: Any, n: int) -> np.ndarray:
    values = as_array(values)
    if values.dtype.kind not in "biuf":
        raise InputError(f"the observable {name!r} must give real numbers, not {values.dtype}")
    if values.shape[:1] != (n,) or not values.size:
        raise InputError(f"the observable {name!r} must give a row for each of {n} fields, not {list(values.shape)}")
    return values.astype(np.float64)
