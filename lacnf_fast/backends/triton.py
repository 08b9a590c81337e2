"""The slice flow on its Triton kernels, driven from Python: as a CUDA graph on a GPU, and interpreted without one."""

from __future__ import annotations

from threading import Lock

import torch
from torch import Tensor

from lacnf_fast import streams
from lacnf_fast.backends.gpu import Proposals
from lacnf_fast.backends.gpu_slice import GpuSliceBackend, SliceJob
from lacnf_fast.errors import InputError
from lacnf_fast.flows.slice import SliceFlow
from lacnf_fast.kernels.launch import Launch
from lacnf_fast.lattice import Lattice

KEPT_JOBS = 4  # full and last batches, in both directions

_recording = Lock()  # PyTorch records one CUDA graph at a time


class ReplayedJob(SliceJob):
    """A job that is run again and again. It keeps its buffers, so its launches can be recorded as a CUDA graph."""

    runs = 0

    def __call__(self, given: Tensor) -> Proposals:
        self.given.copy_(given)
        if not self.x.is_cuda or self.runs == 0:  # the first run compiles and loads, which a graph cannot hold
            self._launch()
        else:
            if self.runs == 1:
                self._record()
            self._graph.replay()
        self.runs += 1
        return {name: values.clone() for name, values in self.results.items()}

    def _record(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        with _recording, torch.cuda.graph(self._graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
            self._launch()

    def _launch(self) -> None:
        run = Launch.run if self.x.is_cuda else Launch.interpret
        self.x.copy_(self.given)
        self.log_det.zero_()
        for launch, t in self.order():
            run(launch, t)


class TritonBackend(GpuSliceBackend):
    """The noise is made on the host, while the GPU works on the batch before."""

    name = "triton"

    def __init__(self, flow: SliceFlow, lattice: Lattice, device: torch.device, precision: str = "fp32") -> None:
        if precision == "bf16" and device.type != "cuda":
            raise InputError("backend 'triton' needs a GPU for bf16, which Triton's interpreter gets wrong; use fp32")
        super().__init__(flow, lattice, device, precision)
        self._jobs: dict[tuple[int, bool], ReplayedJob] = {}  # the one used last comes last
        self._lock, self._idle = Lock(), torch.get_device_module(self.device).Event()

    def propose(self, key: int, first: int, n: int, fields: bool) -> Proposals:
        return self._run(torch.from_numpy(streams.normal(key, first, n, self.lattice.shape)), inverse=False)

    def density(self, phi: Tensor) -> Tensor:
        return self._run(phi, inverse=True)["log_q"]

    @torch.inference_mode(False)  # the buffers outlive the caller's mode
    def _run(self, given: Tensor, inverse: bool) -> Proposals:
        model, kind = self.for_density if inverse else self.for_draws, (len(given), inverse)
        # The interpreter's cost is mostly per operation, so it takes the rows in as few tiles as it can.
        rows = None if self.on_gpu else min(1024, max(16, 1 << (given[:, 0].numel() - 1).bit_length()))
        with self._lock, self.selected():
            self._idle.synchronize()  # the last caller's stream may still be using the jobs' buffers
            job = self._jobs.pop(kind, None) or ReplayedJob(model, *kind, self.multiprocessors, rows)
            self._jobs = dict([*self._jobs.items(), (kind, job)][-KEPT_JOBS:])
            made = job(given)
            self._idle.record()
        return made
