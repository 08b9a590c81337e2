"""`lacnf sample`"""

from __future__ import annotations

__lazy_modules__ = [
    "torch",
    "lacnf_fast.analysis.reweighting",
    "lacnf_fast.chains.classical",
    "lacnf_fast.distributed",
    "lacnf_fast.lattice",
    "lacnf_fast.line",
    "lacnf_fast.report.table",
    "lacnf_fast.run",
    "lacnf_fast.sampler",
    "lacnf_fast.storage.runs",
    "lacnf_fast.streams",
]

from pathlib import Path
from typing import Annotated, Any

import torch
from typer import Option

from lacnf_fast.analysis.reweighting import OverlapError, with_couplings
from lacnf_fast.chains.classical import METHODS as CLASSICAL
from lacnf_fast.cli import options
from lacnf_fast.distributed import local_threads, rank
from lacnf_fast.errors import InputError, LacnfError, UnsoundChainError, finite_number
from lacnf_fast.lattice import Lattice
from lacnf_fast.line import find_coupling
from lacnf_fast.report.table import run_text, scan_text
from lacnf_fast.run import Run
from lacnf_fast.sampler import FastSampler
from lacnf_fast.storage.runs import as_directory, stored_lattice
from lacnf_fast.streams import checked_seed

Steps = Annotated[str, Option("-n", "--steps", metavar="N", help="Steps in all, over all chains and ranks.")]
Method = Annotated[str, Option("--method", metavar="NAME", help="auto, flow, cluster, hmc or metropolis.")]
Chains = Annotated[
    int | None,
    Option("--chains", metavar="N", help="Chains of a classical method; 16 keep a thread busy (default 64)."),
]
Symmetrize = Annotated[bool, Option("--symmetrize", help="Average the flow over the lattice's symmetries.")]
Resample = Annotated[
    bool | None,
    Option(
        "--resample/--no-resample",
        help="The flow's chain: resampling, or Metropolis-Hastings (default: site flows above 20x20 resample).",
    ),
]
Out = Annotated[str | None, Option("--out", metavar="DIR", help="Store the run in a new or empty directory.")]
Resume = Annotated[bool, Option("--resume", help="Continue the run in --out, up to -n steps in all.")]
KeepFields = Annotated[bool, Option("--keep-fields", help="Store the fields too.")]
Paired = Annotated[bool, Option("--paired", help="Read the lists of a scan side by side, not in every combination.")]
Reweight = Annotated[
    list[str] | None,
    Option("--reweight", metavar="lam=X,m2=Y", help="Also give the observables at nearby couplings; may be repeated."),
]
PoleMass = Annotated[
    float | None,
    Option("--pole-mass-L", metavar="X", help="First move lam (or g, or kappa) to where m_p L takes this value."),
]


def sample(
    shape: options.Shape = None,
    lam: options.Lam = None,
    m2: options.M2 = None,
    kappa: options.Kappa = None,
    g: options.G = None,
    boundary: options.Boundary = "periodic",
    dim: options.Dim = None,
    n: Steps = "100000",
    method: Method = "auto",
    chains: Chains = None,
    model: options.Model = None,
    backend: options.Backend = "auto",
    device: options.Device = None,
    precision: options.Precision = "fp32",
    symmetrize: Symmetrize = False,
    resample: Resample = None,
    threads: options.Threads = None,
    seed: options.Seed = None,
    out: Out = None,
    resume: Resume = False,
    keep_fields: KeepFields = False,
    paired: Paired = False,
    reweight: Reweight = None,
    pole_mass: PoleMass = None,
    as_json: options.Json = False,
) -> None:
    """Run an exact Markov chain and print its observables.

    Lists, as in -L 8,12,16 --lam 5,5.5, make a scan. Under torchrun, each rank runs a replica.
    """
    steps, described = options.count("-n", n), (shape, lam, m2, kappa, g, boundary, dim)
    if resume and out and set(described) <= {None, "periodic"}:
        lattices = [stored_lattice(out)]
    else:
        lattices = list(dict.fromkeys(options.lattices(*described, paired)))
    if keep_fields and out is None:
        raise InputError("--keep-fields needs --out, the directory to keep them in")
    if resume and pole_mass is not None:
        raise InputError("--resume needs the coupling that --pole-mass-L found, in place of that option")
    changes = [parse_change(text) for text in reweight or ()]
    settings: dict[str, Any] = {"model": model, "backend": backend, "device": device, "precision": precision}
    settings |= {"symmetrize": symmetrize, "resample": resample, "threads": threads}
    settings["seed"] = seed if resume else checked_seed(seed)
    how: dict[str, Any] = {"keep_fields": keep_fields, "chains": chains, "resume": resume}
    if method not in CLASSICAL:  # they start in a fraction of the time that importing PyTorch takes
        torch.set_num_threads(local_threads(threads))

    def place(lattice: Lattice) -> Path | None:
        return None if out is None else as_directory(out) / (_label(lattice) if len(lattices) > 1 else "")

    for lattice in lattices:  # a scan's last point is refused before its first is run
        for change in changes:
            with_couplings(lattice, **change)
        if len(lattices) > 1 or pole_mass is not None:
            FastSampler(lattice, **settings).check_run(steps, method, place(lattice), **how)

    summaries, failures = [], []
    for lattice in lattices:
        directory, tuned = place(lattice), {}
        if pole_mass is not None:
            found = find_coupling(lattice, pole_mass, steps, method, **settings)
            lattice, tuned = found.lattice, {"tuned": {found.name: found.coupling.as_dict()}}
        run = FastSampler(lattice, **settings).run(steps, method, directory, **how)
        if rank() == 0:
            summary, failed = summarize(run, changes)
            summaries.append(summary | tuned)
            failures += [type(error)(f"{lattice}: {error}") if len(lattices) > 1 else error for error in failed]
    if summaries:
        _print(summaries, failures, as_json)


def summarize(run: Run, changes: list[dict[str, float]]) -> tuple[dict[str, Any], list[LacnfError]]:
    """Failures are handed back, so that they cost the user none of the other results."""
    summary, failures = run.as_dict(), list[LacnfError]()
    try:
        run.require_sound()
    except UnsoundChainError as error:
        return summary, [error]
    for change in changes:
        target = with_couplings(run.lattice, **change)
        try:
            found = {name: estimate.as_dict() for name, estimate in run.reweight(**change).items()}
        except OverlapError as error:
            failures.append(error)
        else:
            entry = {"lattice": target.as_dict(), "couplings": target.couplings, "observables": found}
            summary.setdefault("reweighted", []).append(entry)
    return summary, failures


def _print(summaries: list[dict[str, Any]], failures: list[LacnfError], as_json: bool) -> None:
    if as_json:
        options.print_json(summaries[0] if len(summaries) == 1 else {"runs": summaries})
    else:
        print(run_text(summaries[0]) if len(summaries) == 1 else scan_text(summaries))
    if failures:
        raise type(failures[0])(f"{failures[0]}" + f" (and {len(failures) - 1} more like it)" * (len(failures) > 1))


def parse_change(text: str) -> dict[str, float]:
    pairs = [part.partition("=") for part in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise InputError(f"--reweight takes couplings by name, as in lam=5.1 or lam=5.1,m2=-4.05, not {text!r}")
    return {name.strip(): finite_number(name, value) for name, _, value in pairs}


def _label(lattice: Lattice) -> str:
    couplings = (f"{name}={value!r}" for name, value in lattice.couplings.items())
    return "_".join(["x".join(map(str, lattice.shape)), *couplings])
