"""Which model runs when the user names none: a shipped one, a tuned one, or none at all.

No choice here reads the clock, and tuning has a fixed seed and one thread, so a command repeats from an empty cache.
"""

__lazy_modules__ = ["lacnf_fast.storage.cache", "lacnf_fast.training.job", "lacnf_fast.training.quality"]

import sys
from functools import lru_cache
from math import log2
from typing import Any

import torch

from lacnf_fast import pretrained
from lacnf_fast.flows.base import Flow
from lacnf_fast.lattice import Lattice
from lacnf_fast.storage.cache import ModelCache
from lacnf_fast.storage.models import load_model, new_flow
from lacnf_fast.training.job import train
from lacnf_fast.training.quality import Probe, Quality

# The fastest shipped model up to each number of sites, within the range that all of them were checked on.
LADDER = ((14**2, "site-2"), (17**2, "site-3"), (40**2, "site-4"), (2 * 64**2, "site"))
LARGE = "site-large"
ORDERED, ORDERED_SITES, ORDERED_LAM = "site-ordered", 36**2, 4.3  # past the transition, large lattices have their own

MAX_AUTO_SITES = 2**15  # beyond, the cluster update beats every flow
GOOD, USABLE = 0.8, 0.6  # acceptances that need no tuning, and that are preferred to the cluster update
FEWEST_STEPS, FEWEST_FRESH_STEPS, MOST_STEPS = 128, 1024, 2**14  # fewer steps than these are wasted
BATCH_SITES, MOST_FIELDS = 2**15, 256  # in one step of tuning
PILOT_SITES = 2**21
PROPOSALS = 10**5  # the run length that a model for `sample` and `log_prob` is tuned for

type Choice = tuple[str, Flow]


def default_flow(lattice: Lattice, backend: str, threads: int) -> Choice:
    choice = plan_run(
        lattice, PROPOSALS, backend, threads, insist=True, progress=bool(sys.stderr and sys.stderr.isatty())
    )
    assert choice is not None
    return choice


def plan_run(lattice: Lattice, n: int, backend: str, threads: int, insist: bool, progress: bool) -> Choice | None:
    """The model for a run of n steps. None, which `insist` rules out, stands for the cluster update."""
    if backend == "triton":
        return _shipped("slice")
    if name := shipped_for(lattice):
        return _shipped(name)
    if lattice.sites > MAX_AUTO_SITES and not insist:
        return None

    trained = lattice.ndim == 2
    best = _shipped("site" if lattice.sites <= LADDER[-1][0] else LARGE) if trained else _fresh(lattice.ndim)
    best[1].check(lattice)
    pilot = Probe([lattice], PILOT_SITES, 0, torch.device("cpu"), threads)
    quality = pilot(best[1])
    if not _reaches(quality, GOOD):
        steps = justified_steps(lattice, n, trained)
        if insist and not _reaches(quality, USABLE):
            steps = max(steps, FEWEST_STEPS if trained else FEWEST_FRESH_STEPS)
        lr = 0.003 if quality.acceptance > 0.1 else 0.01  # a start that is nearly right is worth keeping
        if tuned := _tuned(lattice, best[1], lr, steps, pilot, progress):
            best, quality = min((best, quality), tuned, key=lambda pair: pair[1].spread)
    return best if insist or _reaches(quality, USABLE) else None


def shipped_for(lattice: Lattice) -> str | None:
    """The shipped model that is known to be good on this lattice, with no pilot."""
    short, long = min(lattice.shape), max(lattice.shape)
    covered = lattice.ndim == 2 and 4 <= short <= 64 and long <= 2 * short
    if not (covered and lattice.periodic and lattice.m2 == -4 and 4 <= lattice.lam <= 9):
        return None
    if lattice.sites >= ORDERED_SITES and lattice.lam < ORDERED_LAM:
        return ORDERED
    return next(name for sites, name in LADDER if lattice.sites <= sites)


def justified_steps(lattice: Lattice, n: int, trained: bool) -> int:
    """A power of two that costs a third of the run, or some seconds if that is more. Costs are in sites drawn."""
    budget = max(n * lattice.sites / 3, 2e9 if trained else 4e9)
    steps = min(MOST_STEPS, 2 ** max(0, int(log2(budget / (1.3e6 + 2000 * lattice.sites)))))
    return steps if trained or steps >= FEWEST_FRESH_STEPS else 0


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
    if steps < FEWEST_STEPS:
        return None
    batch = min(BATCH_SITES, MOST_FIELDS * lattice.sites)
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


def _fresh(ndim: int) -> Choice:
    return "untrained", new_flow("site", {"ndim": ndim})
