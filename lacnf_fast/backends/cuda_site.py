"""The site flow on the kernel of csrc/cuda/site.cu."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lacnf_fast import _cuda
from lacnf_fast.backends.gpu import GpuBackend, Proposals, empty_proposals
from lacnf_fast.backends.site_program import compile_program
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
        lists = (program.sites, program.updates, program.taps, program.links)
        with torch.no_grad():
            table = flow.table(lattice).to(self.device, torch.float32).contiguous()
        on_chip = program.slots if program.slots <= _cuda.MOST_ON_CHIP else SOME_ON_CHIP
        self.model = SiteModel(
            flow.width, program.slice_sites, on_chip, *(torch.tensor(part, device=self.device) for part in lists), table
        )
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
