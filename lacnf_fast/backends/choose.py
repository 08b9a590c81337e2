"""Picks and builds the back end for a flow. Asking for what cannot run is an error, never a silent switch."""

from importlib import import_module

import torch

from lacnf_fast import native
from lacnf_fast.backends.base import Backend
from lacnf_fast.backends.reference import ReferenceBackend
from lacnf_fast.backends.symmetrized import Symmetrized
from lacnf_fast.errors import InputError, one_of
from lacnf_fast.flows.base import Flow
from lacnf_fast.flows.weights import require_finite
from lacnf_fast.lattice import Lattice

BACKENDS = ("auto", "reference", "cpu", "triton", "cuda")
PRECISIONS = ("fp32", "bf16")

# kind of flow → back end → (module, class), fastest first. Every flow also runs on the reference.
ENGINES = {
    "site": {"cuda": ("cuda", "CudaSiteBackend"), "cpu": ("cpu_site", "CpuSiteBackend")},
    "slice": {
        "cuda": ("cuda", "CudaSliceBackend"),
        "triton": ("triton", "TritonBackend"),
        "cpu": ("cpu_slice", "CpuSliceBackend"),
    },
}


def make_backend(
    flow: Flow,
    lattice: Lattice,
    backend: str = "auto",
    device: str | torch.device | None = None,
    precision: str = "fp32",
    threads: int | None = None,
    symmetrize: bool = False,
) -> Backend:
    lattice, threads = lattice.standard, native.thread_count(threads)
    name, where = resolve(flow.kind, backend, device)
    if one_of("precision", precision, PRECISIONS) == "bf16":
        if flow.kind != "slice" or name == "reference":
            raise InputError(f"bf16 is for the slice flow on a fast back end, not the {flow.kind} flow on '{name}'")
        if symmetrize:
            raise InputError("symmetrize needs precision fp32: in bf16, log_prob cannot agree with the draws")
    flow.check(lattice)
    require_finite(flow, "the model")

    if name == "reference":
        built: Backend = ReferenceBackend(flow, lattice, where)
    else:
        module, class_name = ENGINES[flow.kind][name]
        engine = getattr(import_module(f"lacnf_fast.backends.{module}"), class_name)
        options = {"precision": precision} if flow.kind == "slice" else {}
        built = engine(flow, lattice, **options, **({"threads": threads} if name == "cpu" else {"device": where}))
        if name != "cpu":
            import_module("lacnf_fast.backends.gpu").self_check(built, flow)
    return Symmetrized(built, flow.even) if symmetrize else built


def resolve(kind: str, backend: str, device: str | torch.device | None) -> tuple[str, torch.device]:
    """The back end and the device that a request comes to, for this kind of flow."""
    where = checked_device(device)
    runnable = [*ENGINES.get(kind, ()), "reference"]
    if one_of("backend", backend, BACKENDS) == "auto":
        on_gpu = where.type == "cuda" if where else native.has_gpu()
        backend = next(name for name in runnable if _serves(kind, name, on_gpu, insist=where is not None))
    if where and where.type == "cuda" and native.cuda_is_lost():
        raise InputError(f"device '{where}' cannot be used: {_missing(kind, 'cuda')}")
    if backend not in runnable:
        raise InputError(f"the {kind} flow does not run on backend '{backend}'; it runs on {', '.join(runnable)}")
    if backend in ("cuda", "triton") and (reason := _missing(kind, backend)):
        raise InputError(f"backend '{backend}' cannot run here: {reason}")
    if where is None:
        where = torch.device("cuda" if backend != "cpu" and native.has_gpu() else "cpu")
    if backend in ("cpu", "cuda") and where.type != backend:
        raise InputError(f"backend '{backend}' cannot run on device '{where}'")
    return backend, where


def checked_device(device: str | torch.device | None) -> torch.device | None:
    if device is None:
        return None
    try:
        where = torch.device(device)
    except (RuntimeError, TypeError):
        raise InputError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}") from None
    if where.type not in ("cpu", "cuda"):
        raise InputError(f"device must be 'cpu', 'cuda' or 'cuda:N', not '{where}'")
    if where.type == "cuda" and (where.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device '{where}' does not exist: PyTorch sees {torch.cuda.device_count()} CUDA devices")
    return where


def _serves(kind: str, name: str, on_gpu: bool, insist: bool) -> bool:
    if name in ("cuda", "triton"):
        return on_gpu and not _missing(kind, name)
    return name == "reference" or not (on_gpu and insist)


def _missing(kind: str, name: str) -> str | None:
    """On "cuda" too, the slice flow runs Triton's kernels."""
    missing = import_module("lacnf_fast.backends.gpu").missing
    return missing(name) or (missing("triton") if kind == "slice" else None)
