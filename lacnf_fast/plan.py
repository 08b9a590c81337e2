"""What a sampler was asked for, and the chain that this comes to: a new one, or a stored one to resume."""

from __future__ import annotations

__lazy_modules__ = ["lacnf_fast.defaults"]

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from lacnf_fast.backends.base import Backend
from lacnf_fast.backends.choose import make_backend
from lacnf_fast.defaults import plan_run
from lacnf_fast.errors import InputError, one_of
from lacnf_fast.flows.base import Flow
from lacnf_fast.flows.weights import digest
from lacnf_fast.lattice import Lattice
from lacnf_fast.storage import runs
from lacnf_fast.storage.models import load_model

METHODS = ("auto", "flow", "hmc", "metropolis", "cluster")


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
    threads: int
    seed: int
    seed_given: bool

    def make_backend(self) -> Backend:
        assert self.flow is not None
        options = self.backend, self.device, self.precision, self.threads, self.symmetrize
        return make_backend(self.flow, self.lattice, *options)

    @property
    def flow_only(self) -> str | None:
        """A setting that the classical methods cannot honour, if there is one."""
        asked = {
            f"backend '{self.backend}'": self.backend not in ("auto", "cpu"),
            f"device '{self.device}'": self.device is not None and self.device.type != "cpu",
            f"precision '{self.precision}'": self.precision != "fp32",
            "symmetrize": self.symmetrize,
        }
        return next((name for name, given in asked.items() if given), None)

    def check_method(self, method: str) -> None:
        if one_of("method", method, METHODS) not in ("auto", "flow") and self.flow_only:
            raise InputError(f"{self.flow_only} is for the flow; the {method} method runs on backend 'cpu', in fp32")


@dataclass(frozen=True)
class Plan:
    """What every rank of a run shares."""

    method: str
    keep_fields: bool
    first_stream: int  # rank 0's
    settled: dict[str, Any]  # the settings that a default or a stored run has decided


def new_plan(settings: Settings, n: int, method: str, keep_fields: bool, first_stream: int, progress: bool) -> Plan:
    model, flow = (settings.model, settings.flow) if method in ("auto", "flow") else (None, None)
    if method in ("auto", "flow") and flow is None:
        insist = method == "flow" or settings.flow_only is not None
        chosen = plan_run(settings.lattice.standard, n, settings.backend, settings.threads, insist, progress)
        model, flow = chosen or (None, None)
    method = "flow" if flow is not None else "cluster" if method == "auto" else method
    return Plan(method, keep_fields, first_stream, {"model": model, "flow": flow, "seed": settings.seed})


def stored_plan(
    settings: Settings, method: str, keep_fields: bool, directory: Path, info: dict[str, Any], rank: int, ranks: int
) -> Plan:
    """The plan of the run in `directory`. What was left at its default follows it, and the rest must agree with it."""
    stored_lattice, kept = Lattice(**info["lattice"]), "fields" in info["columns"]
    flow = load_model(directory / runs.MODEL) if info["method"] == "flow" else None
    if flow is not None and digest(flow) != info.get("weights_sha256"):
        raise InputError(f"{directory / runs.MODEL} is not the model that this run was made with")
    other_model = flow is not None and settings.flow is not None and digest(settings.flow) != digest(flow)
    conflicts = {
        f"the lattice {stored_lattice}": settings.lattice != stored_lattice,
        f"seed {info['seed']}": settings.seed_given and settings.seed != info["seed"],
        f"the {info['method']} method": method not in ("auto", info["method"])
        or (method == "auto" and settings.flow is not None and flow is None),
        f"other weights, those of {info.get('model')}": other_model,
        f"precision {info['precision']}": settings.precision not in ("fp32", info["precision"]),
        "no symmetrization": settings.symmetrize and not info["symmetrize"],
        "no fields kept": keep_fields and not kept,
        f"{info['ranks']} ranks": ranks != info["ranks"],
    }
    for stored, conflict in conflicts.items():
        if conflict:
            raise InputError(f"the run in {directory} cannot be resumed with these settings: it was made with {stored}")
    settings.check_method(info["method"])
    settled = {"flow": flow} | {name: info.get(name) for name in ("model", "seed", "precision", "symmetrize")}
    if settings.backend == "auto" and settings.device is None and info["backend"] in ("cpu", "reference"):
        settled["backend"] = info["backend"]  # every machine has these, and only the same one gives the same chain
    return Plan(info["method"], kept, info["stream"] - rank, settled)
