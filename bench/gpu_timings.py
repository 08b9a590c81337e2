"""The timed stages of gpu_check.py: `python bench/gpu_timings.py STAGE FILE.json`. Rates are per second of wall time.

With LACNF_REHEARSE set they run on the CPU, on cases so small that the figures mean nothing.
"""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from lacnf_fast import FastSampler, Lattice, machine, native
from lacnf_fast.analysis.gamma import estimate_series
from lacnf_fast.backends.base import Backend, Draws
from lacnf_fast.backends.choose import make_backend
from lacnf_fast.chains.classical import Ensemble
from lacnf_fast.flows.load import as_flow
from lacnf_fast.flows.slice import SliceFlow

ON_GPU = "LACNF_REHEARSE" not in os.environ
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
L16, L64 = Lattice(16, lam=4.99), Lattice(64, lam=4.398)
BATCHES = (64, 2500) if ON_GPU else (2,)
PRECISIONS = ("fp32", "bf16")

type Figures = dict[str, Any]


def seconds(work: Callable[[], object]) -> float:
    """The median of up to 20 calls or half a second, after three that compile, record and warm up."""
    device, times = torch.get_device_module(DEVICE), list[float]()
    while len(times) < 6 or (len(times) < 23 and sum(times[3:]) < 0.5):
        began = perf_counter()
        work()
        device.synchronize()
        times.append(perf_counter() - began)
    return median(times[3:])


def graphed(work: Callable[[], object]) -> Callable[[], object]:
    work()
    if not ON_GPU:
        return work
    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return graph.replay


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, backend="inductor" if ON_GPU else "eager")


def model_1() -> SliceFlow:
    """Its size; speed does not depend on the weights."""
    torch.manual_seed(0)
    return (SliceFlow(8, 128) if ON_GPU else SliceFlow(1, 4)).requires_grad_(False)


def engines(flow: Any, lattice: Lattice) -> dict[str, Backend]:
    kinds = product(("cuda", "triton"), PRECISIONS) if flow.kind == "slice" else [("cuda", "fp32")]
    return {
        f"{name}, {precision}": make_backend(flow, lattice, name, precision=precision)
        for name, precision in (kinds if ON_GPU else [("cpu", "fp32")])
    }


def describe() -> Figures:
    gpu = {"gpu": torch.cuda.get_device_name(), "cuda": torch.version.cuda} if ON_GPU else {}
    return gpu | machine.processor() | machine.versions() | {"triton": version("triton")}


def small() -> Figures:
    """For compute-sanitizer. A back end's self-check runs each of its kernels, in both directions."""
    cases = [(SliceFlow(2, 6), (3, 5)), (SliceFlow(1, 128), (2, 70)), (as_flow("site")[1], (3, 90))]
    return {str(shape): list(engines(flow, Lattice(shape, lam=5.1))) for flow, shape in cases}


def slice_flow() -> Figures:
    """Samples per second at Model 1's size and L = 16, left on the GPU."""
    return {
        f"{label}, batch {n}": n / seconds(lambda backend=backend, n=n: backend.sample(1, 0, n))
        for label, backend in engines(model_1(), L16).items()
        for n in BATCHES
    }


def pytorch(make: Callable[[SliceFlow, int], Callable[[], object]], batches: tuple[int, ...]) -> Figures:
    flow, figures = model_1().to(DEVICE), {}
    for precision, n in product(PRECISIONS, batches):
        with torch.no_grad(), torch.autocast(DEVICE.type, torch.bfloat16, precision == "bf16", cache_enabled=False):
            figures[f"{precision}, batch {n}"] = n / seconds(make(flow, n))
    return figures


def eager() -> Figures:
    """The same job on the reference."""
    return pytorch(lambda flow, n: lambda: flow.transform(L16, torch.randn(n, *L16.shape, device=DEVICE)), BATCHES)


def torch_compile() -> Figures:
    """The same, compiled and in one CUDA graph. Each slice does the same work, so slice 1's code serves all."""

    def make(flow: SliceFlow, n: int) -> Callable[[], object]:
        grid = flow.grid(L16, torch.empty(0, device=DEVICE))

        @compiled
        def step(z: Tensor, before: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
            features = flow.features(L16, slice(1, 2), before, first, lambda t, i, y: y, grid)
            x, log_det = flow.realnvp(z, features, grid)
            return x, log_det.sum((0, 1))

        def sample() -> None:
            before, first, log_det = torch.zeros(16, 1, n, device=DEVICE), torch.zeros(16, 1, n, device=DEVICE), 0
            for _ in range(16):
                before, terms = step(torch.randn_like(first), before, first)
                log_det = log_det + terms

        return graphed(sample)

    return pytorch(make, BATCHES[-1:])


def site_flow() -> Figures:
    """The default model's proposals per second as they reach the host, and independent samples of χ₂ from whole chains.

    The same chain and the cluster update also run on all of the host's cores.
    """
    figures, chains = {}, max(64, 16 * native.thread_count(None))
    for lattice, n in ((L16, 2**24), (L64, 2**21)) if ON_GPU else ((L16, 40_000),):
        sampler, host = (
            FastSampler(lattice, backend="cuda" if ON_GPU else "cpu", seed=1),
            FastSampler(lattice, None, "cpu"),
        )
        out = Draws.empty(lattice, n // 2)
        figures[str(lattice)] = {
            "model": sampler.model,
            "proposals": len(out) / seconds(partial(sampler.backend.draw, 1, 0, out)),
            "independent": sampler.run(n).independent_per_second,
            "independent, on the host": host.run(n // 8).independent_per_second,
            "cluster, on the host": host.run(n // 8, "cluster", chains=chains).independent_per_second,
        }
    return figures


@compiled
def leap(phi: Tensor, momentum: Tensor, step: Tensor, lam: float) -> tuple[Tensor, Tensor]:
    """A leapfrog step at m² = −4, where the action has no φ² term."""
    half = phi + step / 2 * momentum
    near = half.roll(1, 1) + half.roll(-1, 1) + half.roll(1, 2) + half.roll(-1, 2)
    momentum = momentum - step * (4 * lam * half**3 - 2 * near)
    return half + step / 2 * momentum, momentum


def hmc_run(lattice: Lattice, phi: Tensor, length: int) -> Figures:
    """Trajectories of about that length on a batch of thermalized chains, in place, each as one CUDA graph."""
    size, accepted = 0.4 * lattice.sites**-0.25, phi.new_zeros(())  # keeps the acceptance near 70%, whatever the volume

    def energy(phi: Tensor, momentum: Tensor) -> Tensor:
        terms = momentum**2 / 2 + lattice.lam * phi**4 - 2 * phi * (phi.roll(1, 1) + phi.roll(1, 2))
        return terms.sum((1, 2), dtype=torch.float64)

    def trajectory() -> None:
        state = start = phi, torch.randn_like(phi)
        step = size * (0.8 + 0.4 * torch.rand_like(phi[:, :1, :1]))
        for _ in range(round(length / size)):
            state = leap(*state, step, lattice.lam)
        keep = torch.rand_like(step).log() < (energy(*start) - energy(*state))[:, None, None]
        phi.copy_(torch.where(keep, state[0], phi))
        accepted.copy_(keep.float().mean())

    advance, series = graphed(trajectory), []
    for _ in range(1000 if ON_GPU else 30):
        advance()
        series.append(phi[:1024].mean((1, 2)) ** 2)
    tau = float(estimate_series(torch.stack(series, 1).double().cpu().numpy()).tau_int)
    rate = len(phi) / seconds(advance)
    return {"trajectories": rate, "acceptance": accepted.item(), "tau_int": tau, "independent": rate / (2 * tau)}


def hmc() -> Figures:
    """A batched HMC in compiled PyTorch, at several trajectory lengths."""
    figures = {}
    for lattice in (L16, L64) if ON_GPU else (L16,):
        chains = 2**21 // lattice.sites if ON_GPU else 64
        phi = torch.from_numpy(Ensemble(lattice, 1, os.cpu_count() or 1).draw(chains)).to(DEVICE)
        figures[str(lattice)] = {f"length {length}": hmc_run(lattice, phi, length) for length in (2, 4, 8)}
    return figures


STAGES = {
    "machine": describe,
    "small": small,
    "slice": slice_flow,
    "site": site_flow,
    "eager": eager,
    "compiled": torch_compile,
    "hmc": hmc,
}

if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(STAGES[sys.argv[1]]()))
