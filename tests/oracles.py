"""True values that owe nothing to the samplers."""

import json
from pathlib import Path

import numpy as np

from lacnf_fast import Lattice

DATA = Path(__file__).parent / "data"

# Lattice -> {observable: (value, error)}, from an independent Metropolis and Wolff program.
REFERENCE = {
    Lattice(tuple(case["shape"]), lam=case["lam"], m2=case["m2"], boundary=case["boundary"]): case["observables"]
    for case in json.loads((DATA / "observables.json").read_text())
}


def free_field(lattice):
    """Closed forms at lam = 0 on a periodic lattice, where G(p) = 1 / 2(m2 + p^2)."""
    cosines = np.cos(np.meshgrid(*(2 * np.pi * np.arange(n) / n for n in lattice.shape), indexing="ij"))
    propagator = 0.5 / (lattice.m2 + (2 - 2 * cosines).sum(0))
    values = {
        "phi2": propagator.mean(),
        "chi2": 0.5 / lattice.m2,
        "energy": (propagator * cosines.mean(0)).mean(),
        "action_density": 0.5,
        "log_z": 0.5 * np.log(2 * np.pi * propagator).sum(),
    }
    return {name: (value, 0.0) for name, value in values.items()}


def pulls(observables, truth):
    """How many combined standard errors each estimate lies from the truth, for the observables in both."""
    return {
        name: (observables[name].value - value) / np.hypot(observables[name].error, error)
        for name, (value, error) in truth.items()
        if name in observables
    }


def agrees(observables, truth):
    """Within 4 sigma on everything: a right sampler fails one comparison in 16,000."""
    found = pulls(observables, truth)
    assert found, "nothing was compared"
    return all(abs(pull) < 4 for pull in found.values())
