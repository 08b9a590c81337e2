"""`lacnf info`"""

from __future__ import annotations

__lazy_modules__ = [
    "torch",
    "lacnf_fast.backends.gpu",
    "lacnf_fast.job",
    "lacnf_fast.lattice",
    "lacnf_fast.machine",
    "lacnf_fast.native",
    "lacnf_fast.pretrained",
    "lacnf_fast.storage.models",
]

from typing import Any

import torch

from lacnf_fast.backends.gpu import missing
from lacnf_fast.cli import options
from lacnf_fast.job import MAX_STEPS
from lacnf_fast.lattice import MAX_COUPLING, MAX_DIMENSIONS, MAX_SITES
from lacnf_fast.machine import processor, versions
from lacnf_fast.native import instruction_sets, thread_count
from lacnf_fast.pretrained import names, path
from lacnf_fast.storage.models import model_info


def info(as_json: options.Json = False) -> None:
    """Show versions, hardware, back ends, models and limits."""
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    reasons = {"reference": None, "cpu": None} | {name: missing(name) for name in ("triton", "cuda")}
    models = {name: model_info(path(name)) for name in names()}
    facts: dict[str, dict[str, Any]] = {
        "versions": versions(),
        "machine": processor() | {"instruction_sets": instruction_sets(), "threads": thread_count(None), "gpus": gpus},
        "backends": {name: f"not available: {reason}" if reason else "available" for name, reason in reasons.items()},
        "models": models if as_json else {name: _describe(model) for name, model in models.items()},
        "limits": {"dimensions": MAX_DIMENSIONS, "sites": MAX_SITES, "couplings": MAX_COUPLING, "steps": MAX_STEPS},
    }
    if as_json:
        options.print_json(facts)
        return
    for title, entries in facts.items():
        print(title)
        for name, value in entries.items():
            print(f"  {name:<18} {', '.join(value) or 'none' if isinstance(value, list) else value}")


def _describe(model: dict[str, Any]) -> str:
    return ", ".join([f"{model['kind']} flow", *(f"{name} {value}" for name, value in model["config"].items())])
