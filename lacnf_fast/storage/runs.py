"""Reads stored runs. docs/formats.md describes their files.

Only run.json says which steps are finished. Whatever a column holds beyond them is ignored, so a run can be read at
any moment, while it is written or after a kill.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any
from urllib.parse import quote
from zipfile import BadZipFile

import numpy as np

from lacnf_fast.analysis.replica import Replica
from lacnf_fast.errors import InputError
from lacnf_fast.lattice import Lattice
from lacnf_fast.run import Run

FORMAT, VERSION = "lacnf-run", 2
RECORD, MODEL, PROBE = "run.json", "model.safetensors", "probe.npz"
MAX_CHECKED_FIELDS = 2**30  # bytes; reading more would make every load slow


def load_run(path: str | os.PathLike[str]) -> Run:
    """The finished blocks of the run in a directory, mapped and not read into memory."""
    return Run.combine(open_run(place, info) for place, info in _finished(as_directory(path)).items())


def stored_lattice(path: str | os.PathLike[str]) -> Lattice:
    return Lattice(**next(iter(_finished(as_directory(path)).values()))["lattice"])


def as_directory(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise InputError(f"a run's directory must be a path, not {path!r}")
    directory = Path(os.path.expanduser(path))
    return directory.parent if directory.name == RECORD and directory.is_file() else directory


def rank_directory(directory: Path, rank: int, ranks: int) -> Path:
    return directory if ranks == 1 else directory / f"rank-{rank:04}"


def column_file(directory: Path, name: str) -> Path:
    return directory / f"{quote(name, safe='')}.npy"


def state_file(directory: Path, steps: int) -> Path:
    return directory / f"state-{steps}.npz"


def checksum(values: np.ndarray, before: int = 0) -> int:
    """The sum of the 32-bit words. It runs at the speed of memory, which a CRC does not."""
    return (before + int(values.reshape(-1).view(np.uint32).sum(dtype=np.uint32))) % 2**32


def read_info(directory: Path, required: bool = False) -> dict[str, Any] | None:
    """The checked content of run.json, or None if there is no finished block."""
    path = directory / RECORD
    if not path.exists():
        if required:
            cause = f"it has no {RECORD}" if directory.is_dir() else "there is no such directory"
            raise InputError(f"{directory} is not a stored run: {cause}")
        return None
    with _reading(path):
        info = json.loads(path.read_bytes())
    if not isinstance(info, dict) or info.get("format") != FORMAT:
        raise InputError(f"{path} is not the record of a lacnf run")
    match info:
        case {"version": int(version)} if version > VERSION:
            raise InputError(f"{path} has run format {version}, newer than this lacnf's {VERSION}; upgrade lacnf-fast")
        case {"version": int(), "steps": 0}:
            return None
    with _reading(path):
        _validate(info)
    return info


def open_run(directory: Path, info: dict[str, Any], verify: bool = True) -> Run:
    record = {name: _column(directory, name, info) for name in info["columns"]}
    for name, column in record.items():
        if verify and (name != "fields" or column.nbytes <= MAX_CHECKED_FIELDS):
            total = 0
            for block in Replica({name: column}, {}).blocks(max(1, 2**23 // column[0].nbytes)):
                total = checksum(block[name], total)
            if total != info["columns"][name]["checksum"]:
                raise InputError(f"{column_file(directory, name)} is damaged: its data do not match their checksum")
    probe = _arrays(directory / PROBE) if "log_w" in record else None
    return Run(Lattice(**info["lattice"]), [Replica(record, info | {"source": str(directory)}, probe)])


def read_state(directory: Path, info: dict[str, Any]) -> dict[str, np.ndarray]:
    return _arrays(state_file(directory, info["steps"]))


def _arrays(path: Path) -> dict[str, np.ndarray]:
    with _reading(path), path.open("rb") as file:
        return dict(np.lib.npyio.NpzFile(file))  # the zip format has checksums of its own


def _finished(directory: Path) -> dict[Path, dict[str, Any]]:
    """The run in a directory, or those of its ranks, as far as they have finished blocks."""
    places = [directory] if (directory / RECORD).exists() else sorted(directory.glob("rank-*/")) or [directory]
    found = {place: info for place in places if (info := read_info(place, required=place == directory))}
    if not found:
        raise InputError(f"{directory} has no finished block yet")
    return found


def _column(directory: Path, name: str, info: dict[str, Any]) -> np.ndarray:
    column = info["columns"][name]
    with _reading(path := column_file(directory, name)), path.open("rb") as file:
        dtype, shape = np.dtype(column["dtype"]), (info["steps"], info["chains"], *column["shape"])
        np.lib.format.read_magic(file)
        found_shape, _, found_dtype = np.lib.format.read_array_header_1_0(file)
        if (found_shape[1:], found_dtype) != (shape[1:], dtype):
            raise ValueError(f"it holds {found_dtype} {list(found_shape)}, and {RECORD} says {dtype} {list(shape)}")
        if path.stat().st_size < file.tell() + dtype.itemsize * np.prod(shape, dtype=float):
            raise ValueError(f"it is truncated, with fewer than the {shape[0]} steps that {RECORD} lists")
        return np.memmap(file, dtype, "r", file.tell(), shape)


def _validate(info: dict[str, Any]) -> None:
    kinds: dict[str, Any] = dict.fromkeys(("version", "steps", "chains", "seed", "stream", "ranks"), int)
    kinds |= dict.fromkeys(("lattice", "columns", "parameters"), dict)
    kinds |= {"sessions": list, "seconds": int | float, "symmetrize": bool}
    kinds |= dict.fromkeys(("method", "backend", "precision"), str)
    for name, kind in kinds.items():
        if not isinstance(info.get(name), kind) or (
            kind is int and info[name] < (name in ("steps", "chains", "ranks"))
        ):
            raise ValueError(f"its {name!r} is missing or invalid")
    lattice, columns = Lattice(**info["lattice"]), info["columns"]
    shapes = {"sums": [3], "slices": [lattice.shape[0]], "accepted": []}
    shapes |= {"log_w": []} if info["method"] == "flow" else {}
    shapes |= {"fields": list(lattice.shape)} if "fields" in columns else {}
    if any(columns[name]["shape"] != shape for name, shape in shapes.items()):
        raise ValueError("its columns do not fit its lattice")
    if not all(
        column["dtype"] in ("<f4", "<f8") and isinstance(column["checksum"], int) for column in columns.values()
    ):
        raise ValueError("its columns are invalid")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from None
    except KeyError as error:
        raise InputError(f"{path} is damaged: {error} is missing") from None
    except (ValueError, TypeError, EOFError, SyntaxError, TokenError, BadZipFile) as error:
        raise InputError(f"{path} is damaged: {error}") from None
