"""The back ends of csrc/cuda, which make their own noise and return to Python only between batches."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from lacnf_fast import _cuda
from lacnf_fast.backends.gpu import GpuBackend, Proposals, empty_proposals
from lacnf_fast.backends.gpu_slice import GpuSliceBackend, SliceJob
from lacnf_fast.backends.site_program import compile_program
from lacnf_fast.errors import LacnfError
from lacnf_fast.flows.site import SiteFlow
from lacnf_fast.lattice import Lattice

# Where not all slots fit on chip, these few leave room for 32 warps a multiprocessor, to hide the scratch's latency.
SOME_ON_CHIP = 32


@dataclass(frozen=True)
class SiteModel:
    """What the bindings read: a `SiteProgram` and the flow's table, on the device."""

    width: int
    slice_sites: int
    on_chip: int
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
            table = flow.table(lattice).to(self.device, torch.float32).contiguous()
        on_chip = program.slots if program.slots <= _cuda.MOST_ON_CHIP else SOME_ON_CHIP
        self.model = SiteModel(flow.width, program.slice_sites, on_chip, table=table, **lists)
        self.off_chip = program.slots - on_chip
        threads, bytes_each = 1024 * self.multiprocessors, 4 * (self.off_chip + lattice.shape[0]) + 32
        self.batch = self.fitting(threads, bytes_each + 4 * lattice.sites)
        self.batch_without_fields = self.fitting(threads, bytes_each)

    def propose(self, key: int, first: int, n: int, fields: bool) -> Proposals:
        made = empty_proposals(self.lattice, n, fields, self.device)
        with self.selected():
            _cuda.site_draw(torch.cuda.current_stream(), self.model, self._scratch(n), made, key, first)
        return made

    def density(self, phi: Tensor) -> Tensor:
        phi = phi.to(self.device, torch.float32).contiguous()
        arrays = {"fields": phi, "log_q": phi.new_empty(len(phi), dtype=torch.float64)}
        with self.selected():
            _cuda.site_log_prob(torch.cuda.current_stream(), self.model, self._scratch(len(phi)), arrays)
        return arrays["log_q"]

    def _scratch(self, n: int) -> Tensor:
        return self.model.table.new_empty(self.off_chip, n)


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
