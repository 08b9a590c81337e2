"""The site flow on its native CPU kernel."""

import numpy as np
import torch
from torch import Tensor

from lacnf_fast import _site, native
from lacnf_fast.backends.base import Backend, Draws
from lacnf_fast.backends.site_program import compile_program
from lacnf_fast.flows.site import SiteFlow
from lacnf_fast.lattice import Lattice


class CpuSiteBackend(Backend):
    name = "cpu"

    def __init__(self, flow: SiteFlow, lattice: Lattice, threads: int) -> None:
        self.lattice, self.threads = lattice, threads
        program = compile_program(flow.taps(lattice.shape, lattice.periodic))
        with torch.no_grad():
            self.model = flow.width, program, flow.table(lattice).to("cpu", torch.float32).numpy()

    def draw(self, key: int, first: int, out: Draws) -> None:
        isa = native.instruction_set()
        _site.draw(isa, self.threads, *self.model, key, first, out.log_q, out.sums, out.slices, out.fields)

    def sample(self, key: int, first: int, n: int) -> tuple[Tensor, Tensor]:
        phi, log_q = np.empty((n, *self.lattice.shape), np.float32), np.empty(n)
        _site.draw(native.instruction_set(), self.threads, *self.model, key, first, log_q, None, None, phi)
        return torch.from_numpy(phi), torch.from_numpy(log_q)

    def log_prob(self, phi: Tensor) -> Tensor:
        log_q = np.empty(len(phi))
        _site.log_prob(native.instruction_set(), self.threads, *self.model, phi.numpy(), log_q)
        return torch.from_numpy(log_q)
