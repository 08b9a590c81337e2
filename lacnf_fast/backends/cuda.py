"""The back ends of csrc/cuda, which make their own noise and return to Python only between batches."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from lacnf_fast import _cuda
from lacnf_fast.backends.gpu import GpuBackend, Proposals
from lacnf_fast.backends.gpu_slice import GpuSliceBackend, SliceJob
from lacnf_fast.backends.site_program import compile_program
from lacnf_fast.errors import LacnfError
from lacnf_fast.flows.site import SiteFlow
from lacnf_fast.lattice import Lattice


@dataclass(frozen=True)
class SiteModel:
    """What the bindings read: a `SiteProgram` and the flow's table, on the device."""

    width: int
    slice_sites: int
    slots: int
    sites: Tensor
    updates: Tensor
    taps: Tensor
    links: Tensor
    table: Tensor


class CudaSiteBackend(GpuBackend):
    name = "cuda"

    def __init__(self, flow: SiteFlow, lattice: Lattice, device: torch.device) -> None:
        super().__init__(lattice, device)
        program = compile_program(flow.taps(lattice.shape, lattice.periodic))
        names = ("sites", "updates", "taps", "links")
        lists = {name: torch.tensor(getattr(program, name), device=self.device) for name in names}
        with torch.no_grad():
            table = flow.table(lattice).to(self.device, torch.float32)
        table = pad(table, (0, -table.shape[1] % 4))
        self.model = SiteModel(flow.width, program.slice_sites, program.slots, table=table, **lists)
        wanted = _cuda.SITE_RESIDENT * self.multiprocessors
        bytes_each = 4 * (program.slots + 2 * lattice.shape[0]) + 64
        self.batch = self.fitting(wanted, bytes_each + 8 * lattice.sites)
        self.batch_without_fields = self.fitting(wanted, bytes_each)

    def propose(self, key: int, first: int, n: int, fields: bool) -> Proposals:
        shape = self.lattice.shape
        arrays = {"log_q": self._array(n, dtype=torch.float64), "sums": self._array(n, 3, dtype=torch.float64)}
        arrays |= {"slices": self._array(n, shape[0])} | ({"fields": self._array(n, *shape)} if fields else {})
        with self.selected():
            _cuda.site_draw(
                torch.cuda.current_stream(), self.model, self._array(n, self.model.slots), arrays, key, first
            )
        return {name: array.movedim(-1, 0)[:n] for name, array in arrays.items()}

    def density(self, phi: Tensor) -> Tensor:
        n, fields = len(phi), self._array(len(phi), *self.lattice.shape)
        fields[..., :n], fields[..., n:] = phi.movedim(0, -1), 0
        arrays = {"fields": fields, "log_q": self._array(n, dtype=torch.float64)}
        with self.selected():
            _cuda.site_log_prob(torch.cuda.current_stream(), self.model, self._array(n, self.model.slots), arrays)
        return arrays["log_q"][:n]

    def _array(self, n: int, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """[*shape, sample], with room for whole threads."""
        return torch.empty(*shape, n + -n % _cuda.SITE_SAMPLES, dtype=dtype, device=self.device)


class CudaSliceBackend(GpuSliceBackend):
    """Each batch has buffers of its own, which PyTorch's allocator reuses in the order of the stream."""

    name = "cuda"

    def propose(self, key: int, first: int, n: int, fields: bool) -> Proposals:
        job = SliceJob(self.for_draws, n, False, self.multiprocessors)
        with self.selected():
            _cuda.slice_draw(torch.cuda.current_stream(), job, _kernels(job), key, first)
        return job.results

    def density(self, phi: Tensor) -> Tensor:
        job = SliceJob(self.for_density, len(phi), True, self.multiprocessors)
        job.given.copy_(phi)
        with self.selected():
            _cuda.slice_log_prob(torch.cuda.current_stream(), job, _kernels(job))
        return job.results["log_q"]


def _kernels(job: SliceJob) -> list[_cuda.TritonKernel]:
    """For the current device."""
    major, minor = torch.cuda.get_device_capability()
    return [_loaded(launch.compiled(10 * major + minor), torch.cuda.current_device()) for launch in job.launches]


@cache
def _loaded(kernel: Any, device: int) -> _cuda.TritonKernel:
    """`kernel` is what `Launch.compiled` gives."""
    about = kernel.metadata
    if about.global_scratch_size or about.profile_scratch_size:  # as under Triton's own profiler
        raise LacnfError(f"the kernel '{about.name}' asks for Triton's scratch memory; use backend 'triton'")
    return _cuda.TritonKernel(device, kernel.asm["cubin"], about.name, about.num_warps, about.shared)
