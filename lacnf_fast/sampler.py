"""`FastSampler`: a lattice, a model and a back end, wired together."""

from __future__ import annotations

__lazy_modules__ = [
    "torch",
    "lacnf_fast.backends.base",
    "lacnf_fast.backends.choose",
    "lacnf_fast.defaults",
    "lacnf_fast.flows.load",
    "lacnf_fast.job",
]

import os
import sys
import threading
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from lacnf_fast import distributed, native
from lacnf_fast.analysis.measure import Functions, Measure
from lacnf_fast.backends.base import Backend
from lacnf_fast.backends.choose import checked_device
from lacnf_fast.chains.runner import shift_log_w
from lacnf_fast.defaults import default_flow
from lacnf_fast.errors import InputError, whole_number
from lacnf_fast.flows.load import as_flow
from lacnf_fast.job import Job
from lacnf_fast.lattice import Lattice
from lacnf_fast.plan import Request, Settings
from lacnf_fast.run import Run
from lacnf_fast.storage.runs import as_directory
from lacnf_fast.streams import Streams, checked_seed

_counting = threading.Lock()  # of all samplers: one lock can be held across a fork, and needs no pickling


def _after_fork() -> None:
    _counting.release()
    if "torch" in sys.modules:
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and PyTorch would wait for them for ever


os.register_at_fork(before=_counting.acquire, after_in_parent=_counting.release, after_in_child=_after_fork)


class _Backends:
    """The latest back ends of one sampler: that of its proposals and that of its runs, which are mostly the same.

    A pickled copy builds its own, and so does a forked one that has lost CUDA.
    """

    def __init__(self) -> None:
        self._built = lru_cache(2)(self._build)

    @staticmethod
    def _build(settings: Settings, cuda_is_lost: bool) -> Backend:
        with torch.autocast("cpu", enabled=False):  # or the caller's would round the site flow's table
            return settings.make_backend()

    def __call__(self, settings: Settings) -> Backend:
        return self._built(settings, native.cuda_is_lost())  # two threads may both build it, and get the same

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Backends, ()


class FastSampler:
    """Draws proposals from a flow, and runs exact Markov chains, on one lattice.

    `model` is a shipped model's name, a file, a module or a state dict, of which a snapshot is taken. With none, one
    is chosen when it is first needed. `resample` picks the flow's chain: resampling, or else Metropolis–Hastings. By
    default, site flows on more than 20² sites resample.

    Each call takes new random numbers from the seed's streams. A sampler can be shared between threads; a pickled or
    forked copy goes on from where the original stood, as the original does.
    """

    def __init__(
        self,
        lattice: Lattice,
        model: Any = None,
        backend: str = "auto",
        device: str | torch.device | None = None,
        precision: str = "fp32",
        symmetrize: bool = False,
        threads: int | None = None,
        seed: int | None = None,
        resample: bool | None = None,
    ) -> None:
        self.lattice, self.seed = Lattice.of(lattice), checked_seed(seed)
        distributed.take_device()
        label, flow = (None, None) if model is None else as_flow(model)
        self._settings = Settings(
            lattice=self.lattice,
            model=label,
            flow=None if flow is None else deepcopy(flow).cpu().float(),
            backend=backend,
            device=None if device is None else checked_device(device),
            precision=precision,
            symmetrize=bool(symmetrize),
            resample=None if resample is None else bool(resample),
            threads=distributed.local_threads(threads),
            seed=self.seed,
            seed_given=seed is not None,
        )
        self._taken = {"samples": 0, "streams": 0}
        self._proposals = self._settings if flow is not None else None
        self._backend_for = _Backends()
        # Bad settings are refused here. With none, a classical run needs neither PyTorch nor CUDA.
        if flow is not None:
            self._backend_for(self._settings)
        elif self._settings.flow_only:
            self._settings.default_backend()

    @property
    def model(self) -> str | None:
        """The name of the model behind `sample` and `log_prob`."""
        return self._chosen().model

    @property
    def backend(self) -> Backend:
        """The back end behind `sample` and `log_prob`."""
        return self._backend_for(self._chosen())

    def sample(self, n: int) -> tuple[Tensor, Tensor]:
        """The next n proposals, float32 [n, *shape], and their log q [n]. They follow q, not p."""
        n = whole_number("n", n)
        native.require_memory(4 * n * (self.lattice.sites + 3), f"a batch of {n} fields", "draw fewer at a time")
        key = Streams(self.seed, self.lattice.standard, distributed.rank()).key("sample")
        backend = self.backend
        try:
            phi, log_q = backend.sample(key, self._take("samples", n), n)
        except torch.OutOfMemoryError:
            raise InputError(f"a batch of {n} fields does not fit on {backend.device}; draw fewer at a time") from None
        if self.lattice.field_scale != 1:
            phi, log_q = phi.mul_(self.lattice.field_scale), log_q - shift_log_w(self.lattice)
        return phi, log_q.float()

    def log_prob(self, phi: Any) -> Tensor:
        """log q of fields [..., *shape], as [...] on their device, in their dtype and at least float32."""
        if self._settings.precision == "bf16":
            raise InputError("log_prob needs precision fp32: in bf16, it cannot agree with the draws")
        phi, backend = self.lattice.fields(phi).detach(), self.backend
        dtype, scale = torch.promote_types(phi.dtype, torch.float32), self.lattice.field_scale
        standard = (phi if scale == 1 else phi.to(dtype) / scale).reshape(-1, *self.lattice.shape)
        standard = standard.to(backend.device, torch.float32).contiguous()
        log_q = backend.log_prob(standard) if len(standard) else standard.new_empty(0)
        if scale != 1:
            log_q = log_q - shift_log_w(self.lattice)
        return log_q.reshape(phi.shape[: -self.lattice.ndim]).to(phi.device, dtype)

    def run(
        self,
        n: int,
        method: str = "auto",
        out: str | os.PathLike[str] | None = None,
        keep_fields: bool = False,
        measure: Functions | None = None,
        *,
        chains: int | None = None,
        resume: bool = False,
        progress: bool | None = None,
    ) -> Run:
        """Exact Markov chains of n steps in all, rounded up to chains of one length, independent of earlier runs.

        `method` is auto, flow, hmc, metropolis or cluster. The last three run several `chains`, 16 of which keep a
        thread busy. `out` is a directory to store the run in, and `resume` continues the one that is there, up to n
        steps. `measure` is a function of a batch of fields, or a dict of them. A bar shows `progress`, by default on
        terminals and in notebooks. Under torchrun, every rank must call this, and each gets the combined run.
        """
        job = self._job(n, method, out, keep_fields, chains, resume, measure, distributed.shows_progress(progress))
        return job.run(lambda count: self._take("streams", count), self._backend_for)

    def check_run(
        self,
        n: int,
        method: str = "auto",
        out: str | os.PathLike[str] | None = None,
        keep_fields: bool = False,
        *,
        chains: int | None = None,
        resume: bool = False,
    ) -> None:
        """Raises the InputError that `run` would raise at once, and starts nothing."""
        self._job(n, method, out, keep_fields, chains, resume)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_taken": dict(self._taken)}

    def __repr__(self) -> str:
        return f"<FastSampler on {self.lattice}, model={self._settings.model}, seed={self.seed}>"

    def _job(
        self,
        n: int,
        method: str,
        out: str | os.PathLike[str] | None,
        keep_fields: bool,
        chains: int | None,
        resume: bool,
        measure: Functions | None = None,
        progress: bool = False,
    ) -> Job:
        request = Request(whole_number("n", n), method, bool(keep_fields), chains)
        directory, functions = None if out is None else as_directory(out), None if measure is None else Measure(measure)
        return Job(self._settings, request, directory, resume, functions, progress)

    def _chosen(self) -> Settings:
        if self._proposals is None:
            backend, threads = self._settings.default_backend(), self._settings.threads
            model, flow = default_flow(self.lattice.standard, backend, threads)
            self._proposals = replace(self._settings, model=model, flow=flow)
        return self._proposals

    def _take(self, counter: str, count: int) -> int:
        """Reserves the next `count` numbers of a counter, and gives the first."""
        with _counting:
            self._taken[counter] += count
            return self._taken[counter] - count
