"""Any flow, run by PyTorch itself."""

from copy import deepcopy

import torch
from torch import Tensor

from lacnf_fast import streams
from lacnf_fast.backends.base import Backend
from lacnf_fast.flows.base import Flow
from lacnf_fast.flows.settings import without_autocast
from lacnf_fast.lattice import Lattice

BATCH_SITES = 2**16
CACHED_ACTIVATIONS = 2**20  # sites × channels: a CPU slows down on a checkerboard flow's gathered rows beyond this


class ReferenceBackend(Backend):
    name = "reference"

    def __init__(self, flow: Flow, lattice: Lattice, device: torch.device) -> None:
        self.flow = deepcopy(flow).to(device, torch.float32).requires_grad_(False)
        self.lattice, self.device = lattice, device
        cached = flow.kind == "checkerboard" and device.type == "cpu"
        sites = min(BATCH_SITES, CACHED_ACTIVATIONS // flow.config["width"]) if cached else BATCH_SITES
        self.batch = max(1, sites // lattice.sites)

    def sample(self, key: int, first: int, n: int) -> tuple[Tensor, Tensor]:
        phi = torch.empty(n, *self.lattice.shape, dtype=torch.float32, device=self.device)
        log_q = torch.empty(n, dtype=torch.float64, device=self.device)
        for start in range(0, n, self.batch):
            rows = slice(start, min(n, start + self.batch))
            noise = streams.normal(key, first + start, rows.stop - start, self.lattice.shape)
            with without_autocast(self.device):
                phi[rows], log_q[rows] = self.flow.transform(self.lattice, torch.from_numpy(noise).to(self.device))
        return phi, log_q

    def log_prob(self, phi: Tensor) -> Tensor:
        with without_autocast(self.device):
            return torch.cat([self.flow.log_prob(self.lattice, batch) for batch in phi.split(self.batch)])
