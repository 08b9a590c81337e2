"""The slice flow on a GPU, with its noise and its whole loop over time slices in csrc/cuda/slice.cu."""

from functools import cache

import torch
from torch import Tensor
from triton.compiler import CompiledKernel

from lacnf_fast import _cuda
from lacnf_fast.backends.gpu import Proposals
from lacnf_fast.backends.gpu_slice import GpuSliceBackend, SliceJob
from lacnf_fast.errors import LacnfError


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
def _loaded(kernel: CompiledKernel, device: int) -> _cuda.TritonKernel:
    about = kernel.metadata
    if about.global_scratch_size or about.profile_scratch_size:  # as under Triton's own profiler
        raise LacnfError(f"the kernel '{about.name}' asks for Triton's scratch memory; use backend 'triton'")
    return _cuda.TritonKernel(device, kernel.asm["cubin"], about.name, about.num_warps, about.shared)
