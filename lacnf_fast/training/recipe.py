"""What differs between one way of training and another."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from lacnf_fast.lattice import Lattice

WARM_UP_STEPS = 50


def soap(parameters: list[Tensor], lr: float) -> torch.optim.Optimizer:
    return import_module("pytorch_optimizer").SOAP(parameters, lr=lr, weight_decay=0.0)


def warm_up_and_decay(done: float, step: int) -> float:
    return min(1.0, (step + 1) / WARM_UP_STEPS) * (1 - done)


@dataclass(frozen=True)
class Recipe:
    loss: Callable[[Any, Lattice, Tensor, int], Tensor]  # (flow, lattice, a batch [n, *shape], threads) → a scalar
    lr: float
    batch_sites: int  # a batch holds about this many sites, and at least `min_batch` fields
    steps: int  # the length of a run that is given no other
    min_batch: int = 2
    optimizer: Callable[[list[Tensor], float], torch.optim.Optimizer] = soap
    schedule: Callable[[float, int], float] = warm_up_and_decay  # (share of the run done, step) → a factor on lr
    config: dict[str, Any] = field(default_factory=dict)  # of a fresh flow
    from_noise: bool = False  # a batch is standard normal noise, not equilibrium fields
    clip: bool = True  # limit each gradient's norm to a few times the recent ones
    keep_best: bool = True  # else the last sound weights are the result
    probe_sites: int = 2**19  # per lattice, for the live acceptance and ESS
    probe_lattices: int = 4  # of those covered
    native: bool = False  # the loss has a CPU kernel with threads of its own, so the CPU is the default device

    def batch(self, lattice: Lattice) -> int:
        return max(self.min_batch, round(self.batch_sites / lattice.sites))
