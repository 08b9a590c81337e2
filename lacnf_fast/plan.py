"""What a sampler was asked for, and the chain that this comes to: a new one, or a stored one to resume."""

from __future__ import annotations

__lazy_modules__ = [
    "lacnf_fast.backends.choose",
    "lacnf_fast.defaults",
    "lacnf_fast.flows.weights",
    "lacnf_fast.storage.models",
]

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lacnf_fast.backends.choose import PRECISIONS, make_backend, resolve
from lacnf_fast.chains import classical
from lacnf_fast.defaults import plan_run, resamples
from lacnf_fast.errors import InputError, one_of
from lacnf_fast.flows.weights import digest
from lacnf_fast.lattice import Lattice
from lacnf_fast.storage import runs
from lacnf_fast.storage.models import load_model

if TYPE_CHECKING:  # a dataclass would load even a lazy import that its annotations name
    import torch

    from lacnf_fast.backends.base import Backend
    from lacnf_fast.flows.base import Flow

METHODS = ("auto", "flow", *classical.METHODS)


@dataclass(frozen=True)
class Settings:
    """The checked arguments of `FastSampler`."""

    lattice: Lattice
    model: str | None
    flow: Flow | None
    backend: str
    device: torch.device | None
    precision: str
    symmetrize: bool
    resample: bool | None
    threads: int
    seed: int
    seed_given: bool

    def make_backend(self) -> Backend:
        assert self.flow is not None
        options = self.backend, self.device, self.precision, self.threads, self.symmetrize
        return make_backend(self.flow, self.lattice, *options)

    def default_backend(self) -> str:
        """The one that a default model would run on. Raises if none could honour the settings."""
        name, _ = resolve("slice" if self.backend == "triton" else "site", self.backend, self.device)
        if one_of("precision", self.precision, PRECISIONS) == "bf16" and name != "triton":
            raise InputError(
                "bf16 is for the slice flow, and the default is a site flow; name a model, such as 'slice'"
            )
        return name

    @property
    def flow_only(self) -> str | None:
        """A setting that the classical methods cannot honour, if there is one."""
        asked = {
            f"backend '{self.backend}'": self.backend not in ("auto", "cpu"),
            f"device '{self.device}'": self.device is not None and self.device.type != "cpu",
            f"precision '{self.precision}'": self.precision != "fp32",
            "symmetrize": self.symmetrize,
            "resample": self.resample,
        }
        return next((name for name, given in asked.items() if given), None)

    def check_method(self, method: str) -> None:
        if one_of("method", method, METHODS) in classical.METHODS and self.flow_only:
            raise InputError(f"{self.flow_only} is for the flow; the {method} method runs on backend 'cpu', in fp32")


@dataclass(frozen=True)
class Request:
    """The arguments of `FastSampler.run` that decide which chain it is."""

    n: int
    method: str
    keep_fields: bool
    chains: int | None  # on each rank


@dataclass(frozen=True)
class Plan:
    """What every rank of a run shares."""

    method: str
    keep_fields: bool
    chains: int | None
    resample: bool
    first_stream: int  # rank 0's
    settled: dict[str, Any]  # the settings that a default or a stored run has decided


def new_plan(settings: Settings, request: Request, first_stream: int, progress: bool) -> Plan:
    method, model, flow = request.method, settings.model, settings.flow
    if method in classical.METHODS:
        model, flow = None, None
    else:
        if flow is None:
            insist = method == "flow" or settings.flow_only is not None
            lattice, backend = settings.lattice.standard, settings.default_backend()
            model, flow = plan_run(lattice, request.n, backend, settings.threads, insist, progress) or (None, None)
        method = "cluster" if flow is None else "flow"
    settled = {"model": model, "flow": flow, "seed": settings.seed}
    resample = settings.resample
    if resample is None:
        resample = flow is not None and resamples(flow, settings.lattice)
    return Plan(method, request.keep_fields, request.chains, resample, first_stream, settled)


def stored_plan(
    settings: Settings, request: Request, directory: Path, info: dict[str, Any], rank: int, ranks: int
) -> Plan:
    """The plan of the run in `directory`. What was left at its default follows it, and the rest must agree with it."""
    stored_lattice, kept = Lattice(**info["lattice"]), "fields" in info["columns"]
    flow = load_model(directory / runs.MODEL) if info["method"] == "flow" else None
    if flow is not None and digest(flow) != info.get("weights_sha256"):
        raise InputError(f"{directory / runs.MODEL} is not the model that this run was made with")
    resampled = bool(info["parameters"].get("resample"))
    other_model = flow is not None and settings.flow is not None and digest(settings.flow) != digest(flow)
    conflicts = {
        f"the lattice {stored_lattice}": settings.lattice != stored_lattice,
        f"seed {info['seed']}": settings.seed_given and settings.seed != info["seed"],
        f"the {info['method']} method": request.method not in ("auto", info["method"])
        or (request.method == "auto" and settings.flow is not None and flow is None),
        f"other weights, those of {info.get('model')}": other_model,
        f"precision {info['precision']}": settings.precision not in ("fp32", info["precision"]),
        "no symmetrization": settings.symmetrize and not info["symmetrize"],
        "resampling" if resampled else "no resampling": settings.resample not in (None, resampled),
        f"{info['chains']} chains": request.chains not in (None, info["chains"]),
        "no fields kept": request.keep_fields and not kept,
        f"{info['ranks']} ranks": ranks != info["ranks"],
    }
    for stored, conflict in conflicts.items():
        if conflict:
            raise InputError(f"the run in {directory} cannot be resumed with these settings: it was made with {stored}")
    settings.check_method(info["method"])
    settled = {"flow": flow} | {name: info.get(name) for name in ("model", "seed", "precision", "symmetrize")}
    if settings.backend == "auto" and settings.device is None and info["backend"] in ("cpu", "reference"):
        settled["backend"] = info["backend"]  # every machine has these, and only the same one gives the same chain
    return Plan(info["method"], kept, info["chains"], resampled, info["stream"] - rank, settled)
