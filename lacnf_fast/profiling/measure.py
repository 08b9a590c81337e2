"""Measures a flow on a back end: throughput, time by stage, share of the peak, and memory."""

from __future__ import annotations

__lazy_modules__ = ["torch.utils.flop_counter"]

import resource
import sys
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from lacnf_fast import streams
from lacnf_fast.backends.base import Backend, Draws
from lacnf_fast.chains.flow import FlowChain
from lacnf_fast.flows.settings import pytorch_threads
from lacnf_fast.profiling.limits import cpu_peak, fastest, matmul_peak
from lacnf_fast.streams import Streams

KEY = 0
BATCHES = [8**power for power in range(8)]
MAX_SLICES = 2**24  # bounds a batch's record
MAX_TRACED_SITES = 2**26  # bounds the fields of a trace, of which a GPU would draw many GB in its time


@dataclass(frozen=True)
class Point:
    threads: int
    batch: int
    samples_per_second: float


@dataclass(frozen=True)
class Profile:
    throughput: list[Point]
    stages: dict[str, float]  # seconds per step of the chain, on one thread
    flops_per_sample: int | None
    flops: float | None  # per second, at the best point
    peak_flops: float  # on that point's threads
    share_of_peak: float | None
    peak_memory: int  # bytes, of the whole process
    peak_device_memory: int | None


def measure(build: Callable[[int], Backend], threads: int, precision: str, seconds: float) -> Profile:
    """`build(threads)` makes the back end. Each point gets about `seconds`, and batches grow until one takes that."""
    single = build(1)
    device, on_cpu = single.device, single.device.type == "cpu"
    points: list[Point] = []
    for count in sorted({threads, *(2**power for power in range(threads.bit_length()))}) if on_cpu else [1]:
        with pytorch_threads(count):
            points += _throughput(single if count == 1 else build(count), count, seconds)
    best = max(points, key=lambda point: point.samples_per_second)
    with pytorch_threads(1):
        largest = [point for point in points if point.threads == 1][-1]
        stages = _stages(single, min(largest.batch, max(BATCHES[2], int(largest.samples_per_second * seconds / 4))))
    work = _flops_per_sample(single)
    flops = None if work is None else work * best.samples_per_second
    usage = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    device_usage = None if on_cpu else torch.cuda.max_memory_allocated(device)
    peak = cpu_peak(precision, best.threads, seconds) if on_cpu else matmul_peak(precision, device)
    return Profile(points, stages, work, flops, peak, None if flops is None else flops / peak, usage, device_usage)


def write_trace(backend: Backend, batch: int, path: Path) -> None:
    """One batch each of `sample`, `log_prob` and the chain, in the JSON format that Perfetto opens."""
    chain, batch = _chain(backend), max(1, min(batch, MAX_TRACED_SITES // backend.lattice.sites))
    with torch.profiler.profile() as profiler:
        backend.log_prob(backend.sample(KEY, 0, batch)[0])
        chain.advance(chain.empty_record(batch))
    profiler.export_chrome_trace(str(path))


def _draw_seconds(backend: Backend, batch: int, seconds: float = 0) -> float:
    out = Draws.empty(backend.lattice, batch)
    return fastest(lambda: backend.draw(KEY, 0, out), seconds)


def _throughput(backend: Backend, threads: int, seconds: float) -> Iterator[Point]:
    _draw_seconds(backend, 1)  # kernels may compile on their first call
    for batch in BATCHES:
        taken = _draw_seconds(backend, batch, seconds)
        yield Point(threads, batch, batch / taken)
        if (taken > seconds / 2 and batch >= threads) or 8 * batch * backend.lattice.shape[0] > MAX_SLICES:
            return


def _chain(backend: Backend) -> FlowChain:
    """A chain from one of the flow's own draws. It costs what any other does, with no thermalization to wait for."""
    chain = FlowChain(backend, Streams(KEY, backend.lattice), threads=1)
    chain.restore({"counters": np.array([0, -1]), "field": backend.sample(KEY, 0, 1)[0].cpu().numpy()})
    return chain


def _stages(backend: Backend, n: int) -> dict[str, float]:
    inner = getattr(backend, "inner", backend)
    stages = inner.stage_seconds(KEY, n) or _outer_stages(inner, n)
    step, drawing = _chain_seconds(backend, n)
    if inner is not backend:
        stages["symmetrize"] = max(0.0, drawing - sum(stages.values()))
    return {name: value / n for name, value in (stages | {"accept": step - drawing}).items()}


def _outer_stages(backend: Backend, n: int) -> dict[str, float]:
    """What can be timed from outside: on the CPU, the noise apart from the rest."""
    whole = _draw_seconds(backend, n)
    if backend.device.type != "cpu":
        return {"draw": whole}
    some = max(1, min(n, 2**16 // backend.lattice.sites))
    noise = fastest(lambda: streams.normal(KEY, 0, some, backend.lattice.shape), 0.005) * n / some
    return {"noise": noise, "rest of the draw": max(0.0, whole - noise)}


def _chain_seconds(backend: Backend, n: int) -> tuple[float, float]:
    """The time of n steps, and that of the draws among them. Both come from one call, so their difference is sharp."""
    timed: Any = copy(backend)
    laps: list[float] = []

    def reader(key: int, stop: int) -> Callable[[int, Draws], None]:
        return lambda first, out: laps.append(fastest(lambda: backend.draw(key, first, out), 0))

    timed.reader = reader
    chain = _chain(timed)
    record, began = chain.empty_record(n), perf_counter()
    chain.advance(record)
    return perf_counter() - began, sum(laps)


def _flops_per_sample(backend: Backend) -> int | None:
    if backend.name == "reference":
        with FlopCounterMode(display=False) as counter:
            backend.sample(KEY, 0, 1)
        return counter.get_total_flops() or None
    each = getattr(backend, "inner", backend).multiply_adds
    return None if each is None else 2 * each * len(getattr(backend, "group", [None]))
