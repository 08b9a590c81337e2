"""Users' own observables: functions of a batch of fields."""

from __future__ import annotations

__lazy_modules__ = ["torch"]

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from lacnf_fast.analysis.observables import RESERVED
from lacnf_fast.analysis.replica import MEASURED, Replica
from lacnf_fast.chains.base import Record
from lacnf_fast.errors import InputError
from lacnf_fast.lattice import Lattice

BATCH_SITES = 2**20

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
    if isinstance(fields, torch.Tensor):
        fields = (fields.float() if fields.dtype == torch.bfloat16 else fields).numpy(force=True)
    fields = np.asanyarray(fields)
    if fields.shape[1:] != lattice.shape or not len(fields):
        wanted = ", ".join(map(str, lattice.shape))
        raise InputError(f"{source} must have shape [n, {wanted}], not {list(fields.shape)}")
    if fields.dtype.kind != "f":
        raise InputError(f"{source} must hold real floats, not {fields.dtype}")
    sums, slices = np.empty((len(fields), 1, 3)), np.empty((len(fields), 1, lattice.shape[0]))
    batch = max(1, BATCH_SITES // lattice.sites)
    for start in range(0, len(fields), batch):
        rows = slice(start, start + batch)
        phi = lattice.fields(_tensor(fields[rows]).double(), source)
        sums[rows, 0], slices[rows, 0] = lattice.sums(phi), phi.reshape(len(phi), lattice.shape[0], -1).sum(2)
    return {"sums": sums, "slices": slices, "fields": fields[:, None]}


def _tensor(fields: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(fields, np.float32 if fields.itemsize <= 4 else np.float64, order="C"))


def _column(name: Any) -> str:
    if not isinstance(name, str) or not name.isprintable() or not 0 < len(name.encode()) <= 64:
        raise InputError(f"an observable's name must be a line of 1 to 64 bytes, not {name!r}")
    if name in RESERVED:
        raise InputError(f"{name!r} is the name of a standard observable; give yours another")
    return MEASURED + name


def _values(name: str, values: Any, n: int) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = (values.double() if values.is_floating_point() else values).numpy(force=True)
    values = np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise InputError(f"the observable {name!r} must give real numbers, not {values.dtype}")
    if values.shape[:1] != (n,) or not values.size:
        raise InputError(f"the observable {name!r} must give a row for each of {n} fields, not {list(values.shape)}")
    return values.astype(np.float64)
