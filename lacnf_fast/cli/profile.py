"""`lacnf profile`"""

from __future__ import annotations

__lazy_modules__ = [
    "lacnf_fast.backends.choose",
    "lacnf_fast.defaults",
    "lacnf_fast.flows.load",
    "lacnf_fast.machine",
    "lacnf_fast.native",
    "lacnf_fast.profiling.measure",
    "lacnf_fast.profiling.show",
    "torch",
]

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import torch
from typer import Option

from lacnf_fast.backends.choose import make_backend
from lacnf_fast.cli import options
from lacnf_fast.defaults import default_flow
from lacnf_fast.errors import InputError
from lacnf_fast.flows.load import as_flow
from lacnf_fast.machine import processor
from lacnf_fast.native import thread_count
from lacnf_fast.profiling.measure import measure, write_trace
from lacnf_fast.profiling.show import plot_profile, print_profile

MAX_SECONDS = 60


def profile(
    shape: options.Shape = None,
    lam: options.Lam = None,
    m2: options.M2 = None,
    kappa: options.Kappa = None,
    g: options.G = None,
    boundary: options.Boundary = "periodic",
    dim: options.Dim = None,
    model: options.Model = None,
    backend: options.Backend = "auto",
    device: options.Device = None,
    precision: options.Precision = "fp32",
    threads: options.Threads = None,
    symmetrize: Annotated[bool, Option("--symmetrize", help="Average the flow over the lattice's symmetries.")] = False,
    seconds: Annotated[float, Option("--seconds", metavar="X", help="Time to spend on each measurement.")] = 0.2,
    plot: Annotated[Path | None, Option("--plot", metavar="FILE", help="Write a plot: .png, .pdf or .svg.")] = None,
    trace: Annotated[Path | None, Option("--trace", metavar="FILE", help="Write a .json trace for Perfetto.")] = None,
    as_json: options.Json = False,
) -> None:
    """Measure a flow's throughput, its time by stage, its share of the machine's peak, and its memory."""
    lattice = options.lattice(shape, lam, m2, kappa, g, boundary, dim)
    if not 0 < seconds <= MAX_SECONDS:
        raise InputError(f"--seconds must be above 0 and at most {MAX_SECONDS}, not {seconds}")
    _check_output("--plot", plot, (".png", ".pdf", ".svg"))
    _check_output("--trace", trace, (".json",))
    threads = thread_count(threads)
    name, flow = default_flow(lattice.standard, backend, threads) if model is None else as_flow(model)
    build = partial(make_backend, flow, lattice, backend, device, precision, symmetrize=symmetrize)
    built = build(threads)

    found = measure(build, threads, precision, seconds)
    subject = {"model": name, "backend": built.name, "device": str(built.device), "precision": precision} | processor()
    if built.device.type == "cuda":
        subject["gpu"] = torch.cuda.get_device_name(built.device)
    title = "{}; model {model}, backend {backend} on {device}, {precision}; "
    title = (title + ("{gpu}" if "gpu" in subject else "{cpu}, {instruction_set}")).format(lattice, **subject)
    if as_json:
        options.print_json({"lattice": lattice.as_dict(), "symmetrize": symmetrize} | subject | asdict(found))
    else:
        print_profile(found, title)
    if plot:
        plot_profile(found, title, plot)
    if trace:
        write_trace(built, found.throughput[-1].batch, trace)


def _check_output(option: str, path: Path | None, suffixes: tuple[str, ...]) -> None:
    """Before the measurements, so that none is wasted."""
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{option} takes a file that ends in {' or '.join(suffixes)}, not {path}")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{option} needs a file in a folder that exists, not {path}")
