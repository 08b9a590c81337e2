"""Model files: safetensors, with one JSON header that names the format's version, the flow and how it was made."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from lacnf_fast.errors import InputError
from lacnf_fast.flows.base import Flow
from lacnf_fast.flows.weights import OwnGenerator, digest, fill, require_finite
from lacnf_fast.storage.files import write_atomically

VERSION = 1
HEADER = "lacnf-model"
KINDS = {"site": "SiteFlow", "slice": "SliceFlow", "checkerboard": "CheckerboardFlow"}

type PathLike = str | os.PathLike[str]


def new_flow(kind: str, config: dict[str, Any], seed: int = 0) -> Flow:
    """A flow with fresh weights, on the CPU. PyTorch's global generator is not touched."""
    with torch.device("cpu"), OwnGenerator(seed):
        try:
            return getattr(import_module(f"lacnf_fast.flows.{kind}"), KINDS[kind])(**config)
        except TypeError as error:
            raise InputError(f"the {kind} flow cannot be built from {config}: {error}") from None


def save_model(flow: Flow, path: PathLike, info: dict[str, Any] | None = None) -> None:
    """Replaces `path` in one step, so that a reader or a kill never meets half a file."""
    require_finite(flow, "the model")
    weights = {name: tensor.cpu().contiguous() for name, tensor in flow.state_dict().items()}
    header = {
        "version": VERSION,
        "kind": flow.kind,
        "config": flow.config,
        "sha256": digest(weights),
        "info": info or {},
    }
    write_atomically(Path(path), save(weights, {HEADER: json.dumps(header)}))


def load_model(path: PathLike) -> Flow:
    with _opened(path) as (header, file):
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    try:
        flow = new_flow(header["kind"], header["config"])
    except InputError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    names = fill(flow.float(), weights, str(path))
    if digest({name: weights[name] for name in names}) != header["sha256"]:
        raise InputError(f"{path} is damaged: its weights do not match their checksum")
    return flow


def model_info(path: PathLike) -> dict[str, Any]:
    """The `info` that the model was saved with, and its `kind` and `config`. Reads only the header."""
    with _opened(path) as (header, _):
        return header["info"] | {"kind": header["kind"], "config": header["config"]}


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[dict[str, Any], Any]]:
    if not Path(path).is_file():
        raise InputError(
            f"{path} is not a model file: {'it is a directory' if Path(path).is_dir() else 'no such file'}"
        )
    try:
        with safe_open(path, "pt") as file:
            yield _header(path, file.metadata() or {}), file
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is truncated, damaged or not a model file: {error}") from None


def _header(path: PathLike, metadata: dict[str, str]) -> dict[str, Any]:
    if HEADER not in metadata:
        raise InputError(f"{path} is a safetensors file, but not a lacnf model")
    try:
        header = json.loads(metadata[HEADER])
    except ValueError:
        header = None
    match header:
        case {"version": int(version)} if version > VERSION:
            raise InputError(
                f"{path} has model format {version}, newer than this lacnf's {VERSION}; upgrade lacnf-fast"
            )
        case {"version": int(), "kind": str(kind), "config": dict(), "sha256": str(), "info": dict()}:
            if kind not in KINDS:
                raise InputError(f"{path} holds an unknown kind of flow, {kind!r}")
            return header
    raise InputError(f"{path} is damaged: its header is unreadable")
