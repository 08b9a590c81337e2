"""Flows whose virtues and faults are known in closed form, and runs of made-up records."""

from math import log

import numpy as np
import torch

from lacnf_fast import Lattice, Run
from lacnf_fast.analysis.replica import Replica
from lacnf_fast.flows.base import Flow, log_normal
from lacnf_fast.storage.models import new_flow

FREE = Lattice(6, lam=0, m2=0.5)


class GaussianFlow(Flow):
    """The free field of mass `m2`, `width` times too wide. `lie` adds that multiple of Σφ² to its log q."""

    kind = "gaussian"

    def __init__(self, lattice=FREE, m2=None, width=1.0, lie=0.0):
        super().__init__()
        free = Lattice(lattice.shape, 0, lattice.m2 if m2 is None else m2, lattice.boundary)
        hessian = torch.autograd.functional.hessian(free.action, torch.zeros(lattice.shape, dtype=torch.float64))
        self.root = width * torch.linalg.cholesky(hessian.reshape(lattice.sites, -1).inverse())
        self.inverse, self.log_det, self.lie = self.root.inverse(), self.root.diag().log().sum(), lie

    def check(self, lattice):
        pass

    def transform(self, lattice, noise):
        phi = (noise.flatten(1).double() @ self.root.T).view_as(noise).float()
        return phi, self.log_prob(lattice, phi)

    def log_prob(self, lattice, phi):
        phi = phi.flatten(1).double()
        return log_normal(phi @ self.inverse.T) - self.log_det + self.lie * phi.square().sum(1)


class OneSignFlow(GaussianFlow):
    """Perfect where M > 0, and never proposes M < 0."""

    def transform(self, lattice, noise):
        phi, _ = super().transform(lattice, noise)
        phi = (phi.flatten(1) * phi.flatten(1).sum(1, keepdim=True).sign()).view_as(phi)
        return phi, self.log_prob(lattice, phi)

    def log_prob(self, lattice, phi):
        return torch.where(phi.flatten(1).sum(1) > 0, super().log_prob(lattice, phi) + log(2), -torch.inf)


def ar1(tau, chains, steps, seed):
    """[chains, steps], of unit variance and in equilibrium, with that τ_int."""
    from scipy.signal import lfilter

    rho, noise = (2 * tau - 1) / (2 * tau + 1), np.random.default_rng(seed).normal(size=(chains, steps))
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], noise)


def run_of(accepted, log_w=None):
    """A flow run with these decisions, and nothing else that means anything."""
    n = len(accepted)
    record = {"sums": np.ones((n, 1, 3)), "slices": np.ones((n, 1, 6), np.float32)}
    record |= {"accepted": np.float32(accepted)[:, None], "log_w": np.zeros((n, 1))}
    if log_w is not None:
        record["log_w"][:, 0] = log_w
    return Run(FREE, [Replica(record, {"method": "flow"})])


def lively_site_flow(ndim=2, width=4, strength=1.0):
    """Unlike a fresh site flow, this has no zeros and differs from site to site, so a wrong tap shows."""
    flow, generator = new_flow("site", {"ndim": ndim, "width": width}), torch.Generator().manual_seed(width)
    for weights, spread in ((flow.base, 0.04), (flow.delta, 0.1)):
        weights.data += strength * spread * torch.randn(weights.shape, generator=generator)
    return flow
