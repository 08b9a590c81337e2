"""`train`: checks a request, sets up its run, and records how the model was made."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from lacnf_fast import distributed, native
from lacnf_fast.backends.choose import checked_device
from lacnf_fast.errors import InputError, finite_number, one_of, whole_number
from lacnf_fast.flows.base import Flow
from lacnf_fast.flows.load import as_flow, info_of
from lacnf_fast.flows.settings import pytorch_threads, without_autocast
from lacnf_fast.flows.weights import require_finite
from lacnf_fast.lattice import Lattice
from lacnf_fast.storage.models import KINDS, new_flow, save_model
from lacnf_fast.streams import Streams, checked_seed
from lacnf_fast.training import checkpoint, couplings, loop
from lacnf_fast.training.display import shown
from lacnf_fast.training.pool import MAX_LATTICES
from lacnf_fast.training.recipe import Recipe
from lacnf_fast.training.team import Team
from lacnf_fast.training.trainer import Trainer

BYTES_PER_ACTIVATION = 100  # what autograd keeps for a site, a coupling and a channel


@dataclass(frozen=True)
class Trained:
    """The best weights, on the CPU. Acceptance and ESS are estimates, on the hardest of the lattices probed."""

    flow: Flow
    acceptance: float
    ess: float
    steps: int
    info: dict[str, Any]  # as in the model file's header


def train(
    lattices: Lattice | Sequence[Lattice],
    model: Any = None,
    *,
    flow: str | None = None,
    config: dict[str, Any] | None = None,
    recipe: str | Recipe = "fast",
    steps: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    lr: float | None = None,
    batch_sites: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str | torch.device | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = False,
    parallel: bool = True,
    command: str | None = None,
) -> Trained:
    """Trains a copy of `model`, or else a fresh `flow` (site, slice or checkerboard), on one lattice or several.

    It stops after `steps`, after `seconds`, or at acceptance `target`, whichever comes first. With `out`, the best
    model so far is kept in that file and a checkpoint beside it, which `resume` continues. Under torchrun all ranks
    train one model together, unless `parallel` is false. docs/training.md has the details.
    """
    covered = _checked_lattices(lattices)
    if resume and out is None:
        raise InputError("resume needs out, the model file whose training it continues")
    if model is not None and config:
        raise InputError("config shapes a fresh flow, so it cannot be given with a model")
    label, start = (None, None) if model is None else as_flow(model)
    earlier = info_of(model)
    kind = one_of("flow", flow or (start.kind if start else "site"), KINDS)
    if start and start.kind != kind:
        raise InputError(f"the model {label} is a {start.kind} flow, not a {kind} flow")
    plan = _recipe(recipe, kind, start.config if start else config or {}, lr, batch_sites)
    limits = _limits(plan, steps, seconds, target)
    team = Team.joined() if parallel else Team()
    threads = distributed.local_threads(threads) if team.size > 1 else native.thread_count(threads)
    where = checked_device(device) or torch.device("cuda" if native.has_gpu() and not plan.native else "cpu")
    path = Path(out).expanduser() if out is not None and team.rank == 0 else None

    # Training works even where the caller has turned gradients off. PyTorch's threads would get in a kernel's way.
    with torch.inference_mode(False), torch.enable_grad(), without_autocast(where), ExitStack() as stack:
        stack.enter_context(pytorch_threads(1 if plan.native else threads))
        saved = team.first(lambda: stack.enter_context(checkpoint.claimed(path, resume)) if path else None)
        seed = team.first(lambda: checked_seed(saved["job"].get("seed") if saved and seed is None else seed))
        settings = ({"ndim": covered[0].ndim} if kind == "site" else {}) | plan.config | (config or {})
        net = deepcopy(start) if start else new_flow(kind, settings, Streams(seed, covered[0]).key("fresh weights"))
        _check_fit(net, covered, plan, where)
        trainer = Trainer(net.to(where, torch.float32), plan)
        job = {
            "flow": kind,
            "settings": net.config,
            "recipe": recipe if isinstance(recipe, str) else "custom",
            "lr": plan.lr,
            "batch_sites": plan.batch_sites,
            "seed": seed,
            "lattices": [lattice.as_dict() for lattice in covered],
        }
        if saved:
            checkpoint.require_same_job(Path(out or ""), saved["job"], job)
            trainer.restore(saved["state"])

        def info() -> dict[str, Any]:
            origin = {"command": command, "start": label, "ranks": team.size, "threads": threads, "device": where.type}
            return _with_earlier_stages(origin | job | trainer.summary(), earlier)

        def save() -> None:
            if path and trainer.counters.step:
                checkpoint.write(path, job, trainer.state())
            if path and (trainer.counters.step or limits.reached(trainer.best)):
                save_model(trainer.best_flow(), path, info())

        show = stack.enter_context(shown(f"training the {kind} flow", progress and team.rank == 0))
        loop.run(trainer, covered, limits, seed, threads, team, save, show)
    return Trained(trainer.best_flow(), trainer.best.acceptance, trainer.best.ess, trainer.counters.step, info())


def _with_earlier_stages(info: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """Adds the commands and the cost of the trainings that made the starting model."""
    commands = [*earlier.get("earlier_commands", []), earlier["command"]] if earlier.get("command") else []
    total = info["cpu_seconds"] + earlier.get("total_cpu_seconds", earlier.get("cpu_seconds", 0))
    return info | {"earlier_commands": commands, "total_cpu_seconds": round(total, 1)}


def _checked_lattices(lattices: Any) -> list[Lattice]:
    covered = [Lattice.of(one).standard for one in (lattices if isinstance(lattices, Sequence) else [lattices])]
    if not 1 <= len(covered) <= MAX_LATTICES:
        raise InputError(f"a training covers 1 to {MAX_LATTICES} lattices, not {len(covered)}")
    return covered


def _recipe(name: str | Recipe, kind: str, config: dict[str, Any], lr: float | None, batch_sites: int | None) -> Recipe:
    if isinstance(name, Recipe):
        recipe = name
    elif one_of("recipe", name, ("fast", "paper")) == "paper":
        if kind == "site":
            raise InputError("the paper's recipe is for the slice and checkerboard flows; choose one of them")
        recipe = couplings.paper_recipe(kind)
    elif kind == "site":
        recipe = import_module("lacnf_fast.training.site").RECIPE
    else:
        recipe = couplings.fast_recipe(kind, config.get("batch_norm", False))
    if batch_sites is not None:
        fewest = 2 if recipe.from_noise else recipe.min_batch
        recipe = replace(recipe, batch_sites=whole_number("batch_sites", batch_sites), min_batch=fewest)
    return recipe if lr is None else replace(recipe, lr=_positive("lr", lr))


def _limits(recipe: Recipe, steps: int | None, seconds: float | None, target: float | None) -> loop.Limits:
    if target is not None and not 0 < (target := finite_number("target", target)) < 1:
        raise InputError(f"target is an acceptance between 0 and 1, not {target:g}")
    if seconds is None:
        return loop.Limits(whole_number("steps", recipe.steps if steps is None else steps), None, target)
    return loop.Limits(None if steps is None else whole_number("steps", steps), _positive("seconds", seconds), target)


def _positive(name: str, value: float) -> float:
    if (number := finite_number(name, value)) <= 0:
        raise InputError(f"{name} must be positive, not {number:g}")
    return number


def _check_fit(flow: Flow, lattices: list[Lattice], recipe: Recipe, device: torch.device) -> None:
    require_finite(flow, "the model")
    for lattice in lattices:
        flow.check(lattice)
    sites = max(recipe.batch(lattice) * lattice.sites for lattice in lattices)
    activations = flow.config.get("depth", 1) * flow.config.get("width", 1) if device.type == "cpu" else 1
    chains = sum(200 * lattice.sites for lattice in set(lattices))  # 16 cluster chains, and a stock of their fields
    cure = "use smaller or fewer lattices, a smaller batch or a narrower flow"
    native.require_memory(BYTES_PER_ACTIVATION * activations * sites + chains, "this training", cure)
