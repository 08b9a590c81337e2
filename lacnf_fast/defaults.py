"""What runs when the user names no model: a shipped one, a tuned one, or none at all; and in which chain.

No choice here reads the clock, and tuning has a fixed seed and one thread, so a command repeats from an empty cache.
"""

__lazy_modules__ = [
    "lacnf_fast.storage.cache",
    "lacnf_fast.training.job",
    "lacnf_fast.training.quality",
    "lacnf_fast.training.site",
]

import os
import threading
from functools import lru_cache
from math import log2
from typing import Any

import torch

from lacnf_fast import distributed, pretrained
from lacnf_fast.flows.base import Flow
from lacnf_fast.lattice import Lattice
from lacnf_fast.storage.cache import ModelCache
from lacnf_fast.storage.models import load_model, new_flow
from lacnf_fast.training.job import train
from lacnf_fast.training.quality import Probe, Quality
from lacnf_fast.training.site import RECIPE

# The fastest shipped model up to each number of sites, within the range that all of them were checked on.
LADDER = ((14**2, "site-2"), (17**2, "site-3"), (40**2, "site-4"), (2 * 64**2, "site"))
LARGE = "site-large"
ORDERED, ORDERED_SITES, ORDERED_LAM = "site-ordered", 36**2, 4.3  # past the transition, large lattices have their own
LEAN, LEAN_SITES, LEAN_LAM = "site-lean", range(28**2, 64**2 + 1), 4.35  # where its speed outweighs its errors

MAX_AUTO_SITES = 2**15  # beyond, the cluster update beats every flow
RESAMPLED_SITES = 20**2  # up to here resampling gains little, and the paper's acceptances are there to compare with

# Metropolis–Hastings acceptances: one that needs no tuning, and those at which the flow is preferred to the cluster
# update. A resampled chain draws level with it at a lower one. On a GPU only the health of short chains sets the bar.
GOOD, USABLE, USABLE_RESAMPLED, USABLE_ON_GPU = 0.8, 0.6, 0.45, 0.35
GPU_LEAD = 32  # about how many times faster than the CPU a GPU draws

SMALL = 16**2  # sites; up to here, the fewest steps make a usable model from any start, in about a second
FEWEST_STEPS, FEWEST_FROM_AFAR, MOST_STEPS = 128, 1024, 2**14  # fewer steps than these are wasted
NEAR = 0.1  # the acceptance of a start that is nearly right
PATIENCE = 2e9  # sites drawn, or some seconds: what tuning may cost in any run that insists on the flow
MOST_FIELDS = 256  # in one step of tuning
PILOT_SITES = 2**21
PROPOSALS = 10**5  # the run length that a model for `sample` and `log_prob` is tuned for

type Choice = tuple[str, Flow]

_turn = [threading.Lock()]  # one thread tunes, and the others then find its model in the cache
os.register_at_fork(after_in_child=lambda: _turn.append(threading.Lock()))  # the holder is not in the child


def default_flow(lattice: Lattice, backend: str, threads: int) -> Choice:
    choice = plan_run(lattice, PROPOSALS, backend, threads, insist=True, progress=distributed.shows_progress())
    assert choice is not None
    return choice


def plan_run(lattice: Lattice, n: int, backend: str, threads: int, insist: bool, progress: bool) -> Choice | None:
    """The model for a run of n steps on a back end. None, which `insist` rules out, stands for the cluster update."""
    if backend == "triton":
        return _shipped("slice")
    if name := shipped_for(lattice):
        return _shipped(name)
    if lattice.sites > MAX_AUTO_SITES and not insist:
        return None

    with _turn[-1]:
        best = _start(lattice)
        on_cpu = USABLE_RESAMPLED if resamples(best[1], lattice) else USABLE
        usable, lead = (USABLE_ON_GPU, GPU_LEAD) if backend == "cuda" else (on_cpu, 1)
        pilot = Probe([lattice], PILOT_SITES, 0, torch.device("cpu"), threads)
        quality = pilot(best[1])
        if not _reaches(quality, GOOD):
            needed, near = not _reaches(quality, usable), quality.acceptance > NEAR
            steps = justified_steps(lattice, n if needed else n // lead, needed, near, insist)
            if tuned := _tuned(lattice, best[1], 0.003 if near else 0.01, steps, pilot, progress):
                best, quality = min((best, quality), tuned, key=lambda pair: pair[1].spread)
    return best if insist or _reaches(quality, usable) else None


def resamples(flow: Flow, lattice: Lattice) -> bool:
    """Whether this flow's chain resamples, if the user has no wish."""
    return flow.kind == "site" and lattice.sites > RESAMPLED_SITES


def shipped_for(lattice: Lattice) -> str | None:
    """The shipped model that is known to be good on this lattice, with no pilot."""
    short, long = min(lattice.shape), max(lattice.shape)
    covered = lattice.ndim == 2 and 4 <= short <= 64 and long <= 2 * short
    if not (covered and lattice.periodic and lattice.m2 == -4 and 4 <= lattice.lam <= 9):
        return None
    if lattice.sites >= ORDERED_SITES and lattice.lam < ORDERED_LAM:
        return ORDERED
    if lattice.sites in LEAN_SITES and lattice.lam >= LEAN_LAM:
        return LEAN
    return next(name for sites, name in LADDER if lattice.sites <= sites)


def justified_steps(lattice: Lattice, n: int, needed: bool, near: bool, insist: bool) -> int:
    """A power of two that costs a third of the run, or 0 if so few would be wasted. Costs are in sites drawn.

    If tuning is `needed` for the flow to run at all, even a short run gets it where it is quick, since only the flow
    gives log Z, and wherever the flow is insisted on.
    """
    budget = max(n * lattice.sites / 3, PATIENCE if needed and insist else 1)
    steps = min(MOST_STEPS, 2 ** max(0, int(log2(budget / (1.3e6 + 2000 * lattice.sites)))))
    small = lattice.sites <= SMALL
    if steps >= (FEWEST_STEPS if near or small else FEWEST_FROM_AFAR):
        return steps
    if needed and insist:
        return max(steps, FEWEST_STEPS if lattice.ndim == 2 else FEWEST_FROM_AFAR)
    return FEWEST_STEPS if needed and small else 0


def _start(lattice: Lattice) -> Choice:
    if lattice.ndim == 2:
        start = _shipped("site" if lattice.sites <= LADDER[-1][0] else LARGE)
    else:
        start = "untrained", new_flow("site", {"ndim": lattice.ndim})
    start[1].check(lattice)
    return start


def _tuned(
    lattice: Lattice, start: Flow, lr: float, steps: int, pilot: Probe, progress: bool
) -> tuple[Choice, Quality] | None:
    """The cache's model of these steps, so that a command repeats; else its longest trained, if that will do."""
    cache = ModelCache(lattice, start)
    longest = max(cache.steps(), default=0)
    for tried in (steps, longest):
        if (flow := cache.load(tried)) is not None:
            quality = pilot(flow)
            if tried >= steps or _reaches(quality, GOOD):
                return (f"tuned-{tried}", flow), quality
    if not steps:
        return None
    batch = min(RECIPE.batch_sites, MOST_FIELDS * lattice.sites)
    fixed: dict[str, Any] = {"seed": 0, "threads": 1, "device": "cpu", "parallel": False}
    made = train(lattice, start, steps=steps, lr=lr, batch_sites=batch, progress=progress, **fixed)
    cache.save(steps, made.flow, made.info)
    return (f"tuned-{steps}", made.flow), pilot(made.flow)


def _reaches(quality: Quality, acceptance: float) -> bool:
    """Log-normal weights at these acceptances have an ESS above 0.57, so a far lower one shows a heavy tail."""
    return quality.acceptance >= acceptance and quality.ess >= acceptance - 0.25


@lru_cache
def _shipped(name: str) -> Choice:
    return name, load_model(pretrained.path(name))
