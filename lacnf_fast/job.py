"""One call of `FastSampler.run`, from its checks to its `Run`: in memory or stored, alone or a replica per rank."""

from __future__ import annotations

__lazy_modules__ = [
    "lacnf_fast.backends.base",
    "lacnf_fast.chains.flow",
    "lacnf_fast.chains.resampled",
    "lacnf_fast.machine",
    "lacnf_fast.storage.run_writer",
]

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any, cast

from lacnf_fast import distributed, native
from lacnf_fast.analysis.measure import Measure
from lacnf_fast.analysis.replica import Replica
from lacnf_fast.backends.base import Backend
from lacnf_fast.chains import classical
from lacnf_fast.chains.base import Chain, Record
from lacnf_fast.chains.flow import FlowChain
from lacnf_fast.chains.resampled import ResampledChain
from lacnf_fast.chains.runner import Runner, convert, sample_bytes
from lacnf_fast.errors import InputError
from lacnf_fast.machine import processor, versions
from lacnf_fast.plan import Plan, Request, Settings, new_plan, stored_plan
from lacnf_fast.report.progress import progress_bar
from lacnf_fast.run import Run
from lacnf_fast.storage import runs
from lacnf_fast.storage.run_writer import RunWriter, check_claim, claim, require_only
from lacnf_fast.streams import Streams

MAX_STEPS = 10**12


@dataclass(frozen=True)
class Job:
    settings: Settings
    request: Request
    out: Path | None
    resume: bool
    measure: Measure | None
    progress: bool

    def __post_init__(self) -> None:
        distributed.alongside(self._check)

    def _check(self) -> None:
        self.settings.check_method(self.request.method)
        if self.request.chains is not None:
            if self.request.method not in classical.METHODS:
                raise InputError(f"chains needs one of the methods {', '.join(classical.METHODS)}")
            classical.chain_count(self.settings.lattice, self.request.chains)
        if self.request.n > MAX_STEPS:
            raise InputError(f"a run is limited to {MAX_STEPS:.0e} steps, not {self.request.n}")
        if self.out is None:
            if self.resume:
                raise InputError("there is nothing to resume without the run's directory; give out= or --out")
            copies = 1 if distributed.size() == 1 else 3 * distributed.local_size()  # each rank gathers them all
            size = copies * self.request.n * sample_bytes(self.settings.lattice, self.request.keep_fields)
            native.require_memory(size, f"a run of {self.request.n} steps", "store it, with out= or --out")
        else:
            if distributed.size() > 1:
                require_only(self.out, ["rank-*"])
            check_claim(self._place(distributed.rank()), self.resume)

    def run(self, next_stream: Callable[[int], int], backend: Callable[[Settings], Backend]) -> Run:
        """`next_stream(k)` reserves k of the seed's streams."""
        with ExitStack() as stack:
            writer = self._claim(stack) if self.out else None
            plan = self._plan(writer, next_stream)
            settings = replace(self.settings, **plan.settled)
            chain = distributed.alongside(lambda: _ready_chain(plan, settings, backend, writer))
            steps = -(-self.request.n // (chain.chains * distributed.size())) - (writer.steps if writer else 0)
            advance = stack.enter_context(progress_bar(plan.method, steps, self.progress))
            runner = Runner(chain, settings.lattice, plan.keep_fields, self.measure, advance)
            if writer is None:
                began, record = perf_counter(), runner.in_memory(steps)
                info = _describe(plan, settings, chain) | {"seconds": perf_counter() - began}
                replica = Replica(record, info, _probe(settings, chain))
                return Run(settings.lattice, distributed.together(lambda: replica))
            if steps > 0:
                session = {"backend": _backend_name(chain), "threads": settings.threads} | processor() | versions()
                writer.extend(runner.streamed(steps), chain.state, session)
            stored = distributed.together(lambda: writer.info)
            return Run.combine(runs.open_run(self._place(k), info, verify=False) for k, info in enumerate(stored))

    def _place(self, rank: int) -> Path:
        assert self.out is not None
        return runs.rank_directory(self.out, rank, distributed.size())

    def _claim(self, stack: ExitStack) -> RunWriter:
        def look() -> None:
            if not all(self._place(rank).is_dir() for rank in range(distributed.size())):
                raise InputError(f"{self.out} must be on a file system that every rank shares")

        place = self._place(distributed.rank())
        writer = distributed.alongside(lambda: stack.enter_context(claim(place, self.resume)))
        distributed.alongside(look)
        return writer

    def _plan(self, writer: RunWriter | None, next_stream: Callable[[int], int]) -> Plan:
        """Rank 0 decides for all, from any rank's stored run if there is one."""
        stored = distributed.together(lambda: writer.info if writer else {})

        def decide() -> Plan | None:
            if writer:
                left = self.request.n - sum(info["steps"] * info["chains"] for info in stored if info)
                fields = self.request.keep_fields or "fields" in writer.info.get("columns", ())
                writer.require_space(left * sample_bytes(self.settings.lattice, fields))
            if distributed.rank():
                return None
            for rank, info in enumerate(stored):
                if info:
                    place = self._place(rank)
                    return stored_plan(self.settings, self.request, place, info, rank, len(stored))
            first = next_stream(len(stored))
            return new_plan(self.settings, self.request, first, self.progress)

        plan = distributed.together(decide)[0]
        assert plan is not None
        return plan


def _ready_chain(
    plan: Plan, settings: Settings, backend: Callable[[Settings], Backend], writer: RunWriter | None
) -> Chain:
    """This rank's chain, at its start or where its stored run ends."""
    lattice = settings.lattice.standard
    streams = Streams(settings.seed, lattice, plan.first_stream + distributed.rank())
    if plan.method == "flow":
        chain: Chain = (ResampledChain if plan.resample else FlowChain)(backend(settings), streams, settings.threads)
    else:
        chain = classical.METHODS[plan.method](lattice, streams, settings.threads, plan.chains)
    if writer and writer.info:
        runs.open_run(writer.directory, writer.info)  # refuses to build on damaged data
        chain.restore(runs.read_state(writer.directory, writer.info))
        return chain
    chain.start()
    if writer:
        writer.begin(_describe(plan, settings, chain), settings.flow, _probe(settings, chain))
    return chain


def _describe(plan: Plan, settings: Settings, chain: Chain) -> dict[str, Any]:
    """With the weights, all that is needed to repeat the run."""
    return {
        "lattice": settings.lattice.as_dict(),
        "couplings": settings.lattice.couplings,
        "method": plan.method,
        "model": settings.model,
        "backend": _backend_name(chain),
        "precision": settings.precision,
        "symmetrize": settings.symmetrize,
        "seed": settings.seed,
        "stream": plan.first_stream + distributed.rank(),
        "ranks": distributed.size(),
        "chains": chain.chains,
        "parameters": chain.parameters(),
    }


def _backend_name(chain: Chain) -> str:
    return "cpu" if isinstance(chain, classical.ClassicalChain) else cast("FlowChain", chain).backend.name


def _probe(settings: Settings, chain: Chain) -> Record | None:
    probe = chain.probe()
    return None if probe is None else convert(settings.lattice, probe)
