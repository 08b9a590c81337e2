"""What the GPU back ends share: what they need, their batches, and the check that comes before their first use."""

from __future__ import annotations

from abc import abstractmethod
from importlib.util import find_spec
from math import sqrt
from typing import Any

import psutil
import torch
from torch import Tensor

from lacnf_fast import native
from lacnf_fast.backends.base import Backend, Draws
from lacnf_fast.backends.cpu_site import CpuSiteBackend
from lacnf_fast.backends.gpu_reader import GpuReader
from lacnf_fast.backends.reference import ReferenceBackend
from lacnf_fast.errors import InputError, LacnfError
from lacnf_fast.flows.base import Flow
from lacnf_fast.flows.site import SiteFlow
from lacnf_fast.lattice import Lattice

type Proposals = dict[str, Tensor]  # the arrays of `Draws`, on the device

LEAST_CAPABILITY = {"cuda": (7, 5), "triton": (8, 0)}
REFERENCE_SLICE = 128  # sites

_checked: set[str] = set()


def missing(name: str) -> str | None:
    """Why the back end "cuda" or "triton" cannot run here. Without a GPU, the second runs on Triton's interpreter."""
    if native.cuda_is_lost():
        return "CUDA cannot start in a process forked from one that has used it; start workers with spawn"
    if name == "triton" and find_spec("triton") is None:
        return "Triton is not installed"
    if name == "cuda" and find_spec("lacnf_fast._cuda") is None:
        return "the package was built without a CUDA toolkit; set CUDA_HOME to one of 12.8 or later, and reinstall"
    if not torch.cuda.is_available():
        return "PyTorch sees no CUDA device" if name == "cuda" else None
    if (found := torch.cuda.get_device_capability()) < LEAST_CAPABILITY[name]:
        return "the GPU has compute capability {}.{}, and {}.{} is needed".format(*found, *LEAST_CAPABILITY[name])
    return None


def empty_proposals(lattice: Lattice, n: int, fields: bool, device: torch.device) -> Proposals:
    like = {name: array for name, array in vars(Draws.empty(lattice, 0, fields)).items() if array is not None}
    return {name: torch.from_numpy(array).new_empty(n, *array.shape[1:], device=device) for name, array in like.items()}


class GpuBackend(Backend):
    """Cuts a request into batches. A subclass queues each on the device's current stream, and waits for nothing."""

    batch: int
    batch_without_fields: int

    def __init__(self, lattice: Lattice, device: torch.device, precision: str = "fp32") -> None:
        self.lattice, self.precision, self.on_gpu = lattice, precision, device.type == "cuda"
        self.device = torch.empty(0, device=device).device  # with its index, since the current device may change
        self.multiprocessors = torch.cuda.get_device_properties(self.device).multi_processor_count if self.on_gpu else 1

    @abstractmethod
    def propose(self, key: int, first: int, n: int, fields: bool) -> Proposals:
        """One batch of samples, in tensors of their own."""

    @abstractmethod
    def density(self, phi: Tensor) -> Tensor:
        """`log_prob` of one batch."""

    def selected(self) -> torch.cuda.device:
        """A context in which this back end's GPU is the current one."""
        return torch.cuda.device(self.device if self.on_gpu else -1)

    def fitting(self, wanted: int, bytes_each: int) -> int:
        """A batch of up to `wanted` samples that takes a small part of the free memory: several may be alive."""
        if self.on_gpu:
            cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
            free = torch.cuda.mem_get_info(self.device)[0] + cached
        else:
            free = psutil.virtual_memory().available
        if bytes_each > free:
            raise InputError(
                f"one sample of this model on {self.lattice} needs {bytes_each / 2**30:.3g} GiB on {self.device}, and "
                f"{free / 2**30:.3g} GiB are free; use backend 'cpu'"
            )
        return max(1, min(wanted, free // (8 * bytes_each)))

    def most(self, fields: bool) -> int:
        return self.batch if fields else self.batch_without_fields

    def sample(self, key: int, first: int, n: int) -> tuple[Tensor, Tensor]:
        phi = torch.empty(n, *self.lattice.shape, dtype=torch.float32, device=self.device)
        log_q = phi.new_empty(n, dtype=torch.float64)
        for start in range(0, n, self.batch):
            made = self.propose(key, first + start, min(self.batch, n - start), fields=True)
            phi[start : start + self.batch], log_q[start : start + self.batch] = made["fields"], made["log_q"]
        return phi, log_q

    def log_prob(self, phi: Tensor) -> Tensor:
        return torch.cat([self.density(batch) for batch in phi.detach().split(self.batch)])

    def draw(self, key: int, first: int, out: Draws) -> None:
        self.reader(key, 0)(first, out)

    def reader(self, key: int, stop: int) -> GpuReader:
        return GpuReader(self, key, stop)


def self_check(backend: GpuBackend, flow: Flow) -> None:
    """Compares a few samples with the reference on the CPU, once per process for each kind of job, and raises."""
    lattice, sites = backend.lattice, backend.lattice.sites
    job = repr((type(backend), backend.device, backend.precision, flow.config, lattice.shape, lattice.boundary))
    if job in _checked:
        return

    key, first, n = 0x9E3779B97F4A7C15, 2**32 - 2, max(1, min(11, 4096 // sites))  # both words of both are in use
    drawn, wanted = Draws.empty(lattice, n, fields=True), Draws.empty(lattice, n)
    backend.draw(key, first, drawn)
    phi, reference = torch.as_tensor(drawn.fields), _oracle(flow, lattice)
    wanted.fill(lattice, phi, reference.log_prob(phi))

    # Rounding errors add up over the sites, partly at random and partly with one sign. The bounds are 50 times what
    # the CPU engines show in fp32, and 5 times what the reference shows when it rounds everything to bf16. In bf16 the
    # fields drift from the reference's slice by slice, so only the first is compared.
    exact = 3e-4 * sqrt(sites) + 1e-5 * sites
    loose, times = (1, None) if backend.precision == "fp32" else (500, 1)
    size = float(phi.abs().max())
    comparisons: list[tuple[str, Any, Any, float]] = [
        ("log q", drawn.log_q, wanted.log_q, loose * exact),
        ("log_prob", backend.log_prob(phi.to(backend.device)).cpu(), wanted.log_q, exact),
        ("the action's sums", drawn.sums, wanted.sums, 1e-5 * abs(wanted.sums).max()),
        ("the slice sums", drawn.slices, wanted.slices, 1e-5 * size * sites / lattice.shape[0]),
    ]
    if sites <= 1024:  # the reference draws one site or slice at a time, which is slow on large lattices
        fields = reference.sample(key, first, n)[0]
        comparisons.append(("the fields", phi[:, :times], fields[:, :times], min(loose, 100) * 1e-3 * size))
    for what, found, expected, bound in comparisons:
        error = float((torch.as_tensor(found) - torch.as_tensor(expected)).abs().max())
        if not error <= bound:
            raise LacnfError(
                f"backend '{backend.name}' on {backend.device} disagrees with the reference: {what} off by "
                f"{error:.3g}, where {bound:.3g} is allowed; use backend 'cpu', and please report this"
            )
    _checked.add(job)


def _oracle(flow: Flow, lattice: Lattice) -> Backend:
    """The site flow's reference grows with the square of a slice, so the CPU engine stands in on large ones."""
    if isinstance(flow, SiteFlow) and lattice.sites // lattice.shape[0] > REFERENCE_SLICE:
        return CpuSiteBackend(flow, lattice, threads=1)
    return ReferenceBackend(flow, lattice, torch.device("cpu"))
