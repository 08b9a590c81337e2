"""The state of a training run, and its step."""

from copy import deepcopy
from dataclasses import asdict, dataclass
from math import inf, isfinite
from typing import Any

import torch
from torch import Tensor

from lacnf_fast.errors import LacnfError
from lacnf_fast.flows.base import Flow
from lacnf_fast.training.quality import Quality
from lacnf_fast.training.recipe import Recipe

CLIP = 3.0  # times the running mean of the gradient's norm
PATIENCE = 5  # non-finite steps in a row, before going back to the best weights
DIVERGED = 30.0  # times the best spread of log w
MAX_RETREATS = 30


@dataclass
class Counters:
    step: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    skipped: int = 0  # steps whose gradient was not finite
    retreats: int = 0  # returns to the best weights, each of which halves the learning rate
    gradient_norm: float = inf


class Trainer:
    """Keeps the best weights seen, and goes back to them when training blows up."""

    def __init__(self, flow: Flow, recipe: Recipe) -> None:
        self.flow, self.recipe, self.counters = flow, recipe, Counters()
        self.parameters: list[Tensor] = list(flow.requires_grad_().parameters())
        # All the gradients are views of one vector, which is clipped, checked and sent in one operation each.
        self.gradient = self.parameters[0].new_zeros(sum(parameter.numel() for parameter in self.parameters))
        parts = self.gradient.split([parameter.numel() for parameter in self.parameters])
        for parameter, part in zip(self.parameters, parts, strict=True):
            parameter.grad = part.view_as(parameter)
        self.best_weights, self.best = deepcopy(flow.state_dict()), Quality(0.0, 0.0, inf)
        self._failures = 0
        self._adopt(self.best_weights)

    def update(self, done: float) -> None:
        """One step along `gradient`, when a share `done` of the run is over."""
        counters, norm = self.counters, float(self.gradient.norm())
        rate = self.recipe.lr * self.recipe.schedule(done, counters.step) * 0.5**counters.retreats
        counters.step += 1
        if not isfinite(norm):
            counters.skipped, self._failures = counters.skipped + 1, self._failures + 1
            if self._failures >= PATIENCE:
                self.retreat()
            return
        self._failures = 0
        if self.recipe.clip and norm > 0:
            kept = min(norm, CLIP * counters.gradient_norm)
            self.gradient *= kept / norm
            counters.gradient_norm = 0.9 * counters.gradient_norm + 0.1 * kept if counters.gradient_norm < inf else norm
        self.optimizer.param_groups[0]["lr"] = rate
        try:
            self.optimizer.step()
        except torch.linalg.LinAlgError:  # a finite gradient whose square overflowed in a preconditioner
            self.retreat()

    def judge(self, quality: Quality) -> None:
        """Takes note of the present weights' quality."""
        if quality.spread > DIVERGED * max(self.best.spread, 0.1):
            self.retreat()
        elif quality.spread < self.best.spread or not self.recipe.keep_best:
            self.best_weights, self.best = deepcopy(self.flow.state_dict()), quality

    def retreat(self) -> None:
        self.counters.retreats += 1
        self.counters.gradient_norm = inf
        self._adopt(self.best_weights)
        if self.counters.retreats > MAX_RETREATS:
            raise LacnfError("training fails at any learning rate: the gradient at the best weights is not finite")

    def best_flow(self) -> Flow:
        flow = deepcopy(self.flow).cpu()
        flow.zero_grad()
        flow.load_state_dict(self.best_weights)
        return flow

    def summary(self) -> dict[str, Any]:
        """Plain values for a model's header."""
        counters = self.counters
        return {
            "steps": counters.step,
            "seconds": round(counters.seconds, 1),
            "cpu_seconds": round(counters.cpu_seconds, 1),
            "skipped_steps": counters.skipped,
            "retreats": counters.retreats,
            "acceptance": self.best.acceptance,
            "ess": self.best.ess,
        }

    def state(self) -> dict[str, Any]:
        return {
            "weights": self.flow.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "best_weights": self.best_weights,
            "best": asdict(self.best),
            "counters": asdict(self.counters),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._adopt(state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.best_weights, self.best = state["best_weights"], Quality(**state["best"])
        self.counters = Counters(**state["counters"])

    def _adopt(self, weights: dict[str, Tensor]) -> None:
        self.flow.load_state_dict(weights)
        self.optimizer = self.recipe.optimizer(self.parameters, self.recipe.lr)
        self._failures = 0
