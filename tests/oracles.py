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
    return exact(
        phi2=propagator.mean(),
        chi2=0.5 / lattice.m2,
        energy=(propagator * cosines.mean(0)).mean(),
        action_density=0.5,
        log_z=0.5 * np.log(2 * np.pi * propagator).sum(),
    )


def exact(**values):
    return {name: (float(value), 0.0) for name, value in values.items()}


def link_matrix(lattice):
    """A, with phi A phi = the sum over links. A periodic extent of 2 links the same two sites twice."""
    links = np.zeros((lattice.sites, lattice.sites))
    for site in np.ndindex(lattice.shape):
        for axis, extent in enumerate(lattice.shape):
            if lattice.periodic or site[axis] + 1 < extent:
                ahead = np.ravel_multi_index(np.add(site, np.eye(lattice.ndim, dtype=int)[axis]), lattice.shape, "wrap")
                links[np.ravel_multi_index(site, lattice.shape), ahead] += 1
    return (links + links.T) / 2


def gaussian(lattice):
    """The free field on a small lattice with either boundary, by inverting the action's matrix."""
    links, sites = link_matrix(lattice), lattice.sites
    covariance = np.linalg.inv(2 * (2 * lattice.ndim + lattice.m2) * np.eye(sites) - 4 * links)
    return exact(
        phi2=covariance.trace() / sites,
        chi2=covariance.sum() / sites,
        abs_m=np.sqrt(2 / np.pi * covariance.sum()) / sites,
        energy=(covariance * links).sum() / (lattice.ndim * sites),
        action_density=0.5,
        binder=0,
        log_z=0.5 * np.linalg.slogdet(2 * np.pi * covariance)[1],
    )


def field_grid(lattice, points):
    """For the trapezoid rule, which converges faster than any power here.

    S is at least the sum of m2 phi^2 + lam phi^4, and the grid ends where that has reached 25.
    """
    reach = np.sqrt(50 / (lattice.m2 + np.sqrt(lattice.m2**2 + 100 * lattice.lam)))
    return np.linspace(-reach, reach, points, retstep=True)


def quadrature(lattice, points=32):
    """Direct integration on a lattice of at most 4 sites, such as 2x2, in the standard convention."""
    sites, (grid, spacing) = lattice.sites, field_grid(lattice, points)
    assert sites <= 4
    phi = np.stack(np.meshgrid(*[grid] * sites), -1).reshape(-1, sites)
    squares, links = (phi**2).sum(1), (phi @ link_matrix(lattice) * phi).sum(1)
    action = (2 * lattice.ndim + lattice.m2) * squares + lattice.lam * ((phi**2) ** 2).sum(1) - 2 * links
    weight = np.exp(action.min() - action)
    p, m2 = weight / weight.sum(), phi.mean(1) ** 2
    return exact(
        phi2=p @ squares / sites,
        chi2=sites * p @ m2,
        energy=p @ links / (lattice.ndim * sites),
        action_density=p @ action / sites,
        binder=1 - p @ m2**2 / (3 * (p @ m2) ** 2),
        log_z=np.log(weight.sum() * spacing**sites) - action.min(),
    )


def transfer_matrix(lattice, points=128):
    """A chain (d = 1) with either boundary, in the standard convention."""
    (sites,), (phi, spacing) = lattice.shape, field_grid(lattice, points)
    potential = (2 + lattice.m2) * phi**2 + lattice.lam * phi**4
    step = spacing * np.exp(2 * np.outer(phi, phi) - (potential[:, None] + potential) / 2)
    largest = np.linalg.eigvalsh(step)[-1]
    # What joins the last site to the first: one more link, or nothing but their own weights.
    closing = step if lattice.periodic else spacing * np.exp(-(potential[:, None] + potential) / 2)
    powers = [np.linalg.matrix_power(step / largest, n) for n in range(sites)]
    z = np.sum(powers[-1] * closing)

    def pair(i, j):
        """The joint distribution of the sites i <= j."""
        return powers[j - i] * (powers[i] @ closing @ powers[sites - 1 - j]) / z

    green = np.array([[phi @ pair(*sorted((i, j))) @ phi for j in range(sites)] for i in range(sites)])
    links = (green * link_matrix(lattice)).sum()
    return exact(
        phi2=green.trace() / sites,
        chi2=green.sum() / sites,
        energy=links / sites,
        action_density=(sum(pair(i, i).diagonal() @ potential for i in range(sites)) - 2 * links) / sites,
        log_z=np.log(z) + (sites - 1) * np.log(largest),
    )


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
