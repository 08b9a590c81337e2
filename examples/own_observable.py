"""An observable of your own, a function of means, and both at a nearby coupling."""

import torch

from lacnf_fast import FastSampler, Lattice


def kinks(phi: torch.Tensor) -> torch.Tensor:
    """The share of time-like links across which the field changes sign."""
    return (phi * phi.roll(1, dims=1) < 0).float().mean(dim=(1, 2))


run = FastSampler(Lattice(12, lam=5.276), seed=1).run(50_000, measure=kinks)

print("kinks            ", run.observables["kinks"])
print("kinks at lam=5.35", run.reweight(lam=5.35)["kinks"])
print("energy / phi2    ", run.derive(lambda mean: mean["energy"] / mean["phi2"]))
