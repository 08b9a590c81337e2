"""How good a flow is, from its own draws and from held-out cluster samples, on the fastest back end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lacnf_fast.backends.base import Draws
from lacnf_fast.backends.choose import ENGINES, make_backend, resolve
from lacnf_fast.chains.classical import Ensemble
from lacnf_fast.chains.flow import log_weights
from lacnf_fast.flows.base import Flow
from lacnf_fast.flows.weights import all_finite
from lacnf_fast.lattice import Lattice
from lacnf_fast.streams import Streams

FEWEST_SAMPLES, MOST_SAMPLES = 16, 4096
LOST = 1e30  # |log w| of a field whose weight is not finite


@dataclass(frozen=True)
class Quality:
    """Acceptance and ESS on the hardest lattice probed. `spread` ranks models, even those that are never accepted."""

    acceptance: float
    ess: float
    spread: float  # the mean distance of log w from its median; over lattices, the geometric mean


def quality_of(proposed: np.ndarray, target: np.ndarray) -> Quality:
    """From log w of the model's draws, and of fields that follow p. Those show what the model never proposes."""
    proposed = np.sort(np.where(np.isfinite(proposed), proposed, -LOST))
    target = np.where(np.isfinite(target), target, LOST)
    # The mean of min(1, w′/w) over all pairs of a state and a proposal.
    lighter = np.searchsorted(proposed, target)
    accepted = len(proposed) - lighter + np.exp(np.r_[-np.inf, np.logaddexp.accumulate(proposed)][lighter] - target)
    weights = np.exp(proposed - proposed[-1])
    both = np.concatenate([proposed, target])
    spread = np.minimum(np.abs(both - np.median(both)), 1e4).mean() if proposed[-1] > -LOST else 1e4
    return Quality(
        float(accepted.mean() / len(proposed)), float(weights.mean() ** 2 / (weights**2).mean()), float(spread)
    )


class Probe:
    """Uses the same noise and the same fields every time, so that small changes of the weights can be ranked."""

    def __init__(
        self, lattices: Sequence[Lattice], sites: int, seed: int, device: torch.device, threads: int, count: int = 4
    ) -> None:
        by_size = sorted(set(lattices), key=lambda lattice: (lattice.sites, lattice.shape, lattice.lam, str(lattice)))
        places = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
        chosen = np.unique((places * (len(by_size) - 1)).round().astype(int))
        self.device, self.threads = device, threads
        self.cases = []
        for lattice in (by_size[i] for i in chosen):
            keys, n = Streams(seed, lattice), min(MOST_SAMPLES, max(FEWEST_SAMPLES, sites // lattice.sites))
            fields = Ensemble(lattice, keys.key("probe fields"), threads).draw(n)
            self.cases.append((lattice, keys.key("probe noise"), fields))

    def __call__(self, flow: Flow) -> Quality:
        if not all_finite(flow):
            return Quality(0.0, 0.0, np.inf)
        # A GPU with no engine for this flow would draw it in PyTorch, far more slowly than the CPU's engine does.
        stranded = flow.kind in ENGINES and resolve(flow.kind, "auto", self.device)[0] == "reference"
        found = [self._on(flow, "cpu" if stranded else self.device, *case) for case in self.cases]
        spread = np.exp(np.mean([np.log(quality.spread + 1e-12) for quality in found]))
        return Quality(min(q.acceptance for q in found), min(q.ess for q in found), float(spread))

    def _on(self, flow: Flow, device: str | torch.device, lattice: Lattice, key: int, fields: np.ndarray) -> Quality:
        draws = Draws.empty(lattice, len(fields))
        with torch.no_grad(), np.errstate(all="ignore"):
            backend = make_backend(flow, lattice, device=device, threads=self.threads)
            backend.draw(key, 0, draws)
            return quality_of(draws.log_w(lattice), log_weights(backend, fields))
