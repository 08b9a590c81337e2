"""The site flow on its native CPU kernel."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from timeit import timeit

import numpy as np
import torch
from torch import Tensor

from lacnf_fast import _site, native
from lacnf_fast.backends.base import Backend, Draws
from lacnf_fast.backends.site_program import SiteProgram, compile_program
from lacnf_fast.flows.site import SiteFlow
from lacnf_fast.lattice import Lattice

SITES_PER_THREAD = 2**16  # about three times the work that starting a thread costs


class CpuSiteBackend(Backend):
    name = "cpu"

    def __init__(self, flow: SiteFlow, lattice: Lattice, threads: int) -> None:
        self.lattice, self.threads = lattice, threads
        program = compile_program(flow.taps(lattice.shape, lattice.periodic))
        with torch.no_grad():
            self.model = flow.width, program, flow.table(lattice).to("cpu", torch.float32).numpy()
        per_site = sum(flow.sizes[:-1])  # one for each weight but the taps'
        self.multiply_adds = per_site * lattice.sites + flow.width * len(program.taps) + len(program.updates)

    def draw(self, key: int, first: int, out: Draws) -> None:
        _site.draw(*self._arguments(len(out)), key, first, out.log_q, out.sums, out.slices, out.fields)

    def sample(self, key: int, first: int, n: int) -> tuple[Tensor, Tensor]:
        phi, log_q = np.empty((n, *self.lattice.shape), np.float32), np.empty(n)
        _site.draw(*self._arguments(n), key, first, log_q, None, None, phi)
        return torch.from_numpy(phi), torch.from_numpy(log_q)

    def log_prob(self, phi: Tensor) -> Tensor:
        log_q = np.empty(len(phi))
        _site.log_prob(*self._arguments(len(phi)), phi.numpy(), log_q)
        return torch.from_numpy(log_q)

    def stage_seconds(self, key: int, n: int) -> dict[str, float]:
        """The kernel is fused, so stages are timed alone or left out, and measuring is what remains."""
        (width, program, table), isa, out = self.model, native.instruction_set(), Draws.empty(self.lattice, n)
        featureless = replace(program, sites=program.sites * np.array([0, 0, 1, 1], np.int32))

        def draw(program: SiteProgram) -> None:
            _site.draw(isa, 1, width, program, table, key, 0, out.log_q, out.sums, out.slices, None)

        stages = [partial(_site.stage, isa, *self.model, stage, n) for stage in range(3)]
        calls: list[Callable[[], object]] = [partial(draw, program), partial(draw, featureless), *stages]
        whole, rest, noise, network, both = np.min([[timeit(call, number=1) for call in calls] for _ in range(3)], 0)
        parts = np.maximum([noise, whole - rest, network, both - network, rest - noise - both], 0)
        names = "noise", "features", "network", "transform", "measure"
        return dict(zip(names, (parts * whole / parts.sum()).tolist(), strict=True))

    def _arguments(self, n: int) -> tuple[str, int, int, SiteProgram, np.ndarray]:
        threads = min(self.threads, 1 + n * self.lattice.sites // SITES_PER_THREAD)
        return native.instruction_set(), threads, *self.model
