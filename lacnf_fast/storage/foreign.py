"""Reads fields that other programs saved with NumPy or PyTorch. No pickled code is ever run."""

from __future__ import annotations

__lazy_modules__ = ["torch", "lacnf_fast.flows.author"]

import warnings
from collections.abc import Callable, Iterator, Mapping
from math import prod
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch

from lacnf_fast import native
from lacnf_fast.analysis.measure import as_array, is_tensor
from lacnf_fast.errors import InputError
from lacnf_fast.flows.author import NUMPY_DATA
from lacnf_fast.lattice import MAX_DIMENSIONS

type Pieces = list[np.ndarray]  # one array, or the fields or batches of one chain in their order


def read_fields(path: Path, shape: tuple[int, ...] | None = None, key: str | None = None) -> np.ndarray:
    """The fields [n, *shape] in a file.

    Axes of length 1 are dropped. Given the `shape`, fields may also be flattened, or saved one by one or in batches.
    In a file with several arrays, `key` names one; it is needed only if more than one could be the fields.
    """
    entries = _entries(path)
    if key is not None and key not in entries:
        raise InputError(f"{path} has no array named {key!r}; it holds {_listed(entries)}")
    fitting = {name: pieces for name, pieces in entries.items() if _fits(pieces, shape) and key in (None, name)}
    if not fitting:
        wanted = f"[n, {', '.join(map(str, shape))}]" if shape else "[n, ...] (fields saved in pieces need -L)"
        held = _listed(entries if key is None else {key: entries[key]})
        raise InputError(f"{path} has no real floats of shape {wanted}; it holds {held}")
    if len(fitting) > 1:
        raise InputError(f"more than one array in {path} could be the fields: {_listed(fitting)}; pick one with --key")
    (pieces,) = fitting.values()
    batches = [piece.reshape(-1, *(shape or _extents(piece.shape[1:]))) for piece in pieces]
    if len(batches) == 1:
        return batches[0]
    native.require_memory(sum(batch.nbytes for batch in batches), f"joining {path}", "save the fields as one .npy")
    return np.concatenate(batches)


def _extents(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(extent for extent in shape if extent != 1)


def _fits(pieces: Pieces, shape: tuple[int, ...] | None) -> bool:
    if any(piece.dtype.kind != "f" or not piece.size for piece in pieces):
        return False
    if shape is None:
        return len(pieces) == 1 and 1 <= len(_extents(pieces[0].shape[1:])) <= MAX_DIMENSIONS
    # A lone array must be a batch: else the log q of 256 fields of 16x16 sites would pass for one flattened field.
    skipped = (1,) if len(pieces) == 1 else (0, 1)
    return all(any(_extents(piece.shape[i:]) in (shape, (prod(shape),)) for i in skipped) for piece in pieces)


def _listed(entries: Mapping[str, Pieces]) -> str:
    found = [
        f"{name!r}: " * bool(name) + f"{len(pieces)} of " * (len(pieces) > 1) + f"{first.dtype} {list(first.shape)}"
        for name, pieces in entries.items()
        for first in pieces[:1]
    ]
    return ", ".join(found[:8]) + f" and {len(found) - 8} more" * (len(found) > 8) or "no arrays"


def _entries(path: Path) -> dict[str, Pieces]:
    readers: dict[str, Callable[[Path], Any]] = {".npy": _npy, ".npz": _npz, ".pt": _pt, ".pth": _pt}
    if path.suffix.lower() not in readers:
        raise InputError(f"{path} is neither a run's directory nor a .npy, .npz or .pt file")
    try:
        return dict(_arrays(readers[path.suffix.lower()](path)))
    except InputError:
        raise
    except UnpicklingError:
        raise InputError(f"{path} is damaged, or holds pickled objects, which are never loaded; use np.save") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from None
    except Exception as error:  # a damaged archive can raise almost anything
        raise InputError(f"{path} is truncated, damaged or not a {path.suffix} file ({type(error).__name__})") from None


def _npy(path: Path) -> Pieces:
    """Mapped, and not read. Calling `np.save` again on an open file appends more arrays to it."""
    with path.open("rb") as file:
        if _header(file)[2].hasobject:
            raise UnpicklingError
        first = np.lib.format.open_memmap(path, "r")
        file.seek(first.offset + first.nbytes)
        pieces: Pieces = [first]
        while file.peek(1):
            pieces.append(np.lib.format.read_array(file))
    return pieces


def _npz(path: Path) -> Any:
    """Entries that are not plain arrays, such as a dict of settings, are passed over."""
    with ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        native.require_memory(sum(m.file_size for m in members), f"unpacking {path}", "save the fields as .npy")
        found = {
            member.filename.removesuffix(".npy"): np.lib.format.read_array(archive.open(member))
            for member in members
            if not _header(archive.open(member))[2].hasobject
        }
    unnamed = list(found) == [f"arr_{i}" for i in range(len(found))]  # as from np.savez(path, *fields)
    return list(found.values()) if unnamed and len(found) > 2 else found


def _pt(path: Path) -> Any:
    native.require_memory(path.stat().st_size, f"loading {path}", "save the fields as .npy")
    with torch.serialization.safe_globals(NUMPY_DATA), warnings.catch_warnings(action="ignore"):
        return torch.load(path, map_location="cpu", weights_only=True)


def _header(file: Any) -> tuple[Any, ...]:
    old = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)


def _is_array(content: Any) -> bool:
    return isinstance(content, np.ndarray) or is_tensor(content)


def _arrays(content: Any, name: str = "") -> Iterator[tuple[str, Pieces]]:
    """Every array in nested dicts and sequences, by its path. A list of like arrays counts as one."""
    if _is_array(content):
        yield name, [as_array(content)]
    elif isinstance(content, Mapping | list | tuple):
        items = content.items() if isinstance(content, Mapping) else enumerate(content)
        found = [entry for part, value in items for entry in _arrays(value, f"{name}.{part}" if name else f"{part}")]
        flat = isinstance(content, list) and all(map(_is_array, content))
        if flat and len({(piece.ndim, piece.shape[1:]) for _, (piece,) in found}) == 1:
            yield name, [piece for _, (piece,) in found]
        else:
            yield from found
