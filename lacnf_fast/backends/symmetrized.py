"""The average of a flow over the lattice's symmetries."""

from math import log

import torch
from torch import Tensor

from lacnf_fast import streams
from lacnf_fast.backends.base import BATCH_SITES, Backend

CHOICE_KEY = 0x5851F42D4C957F2D  # any constant: it separates the choice of g from the noise


class Symmetrized(Backend):
    """q_G(φ) = mean over g in G of q(gφ), drawn by applying a uniformly random g to a draw from q."""

    def __init__(self, inner: Backend, even: bool) -> None:
        self.inner, self.name, self.lattice, self.device = inner, inner.name, inner.lattice, inner.device
        self.group = self.lattice.symmetries(with_sign=not even)

    def sample(self, key: int, first: int, n: int) -> tuple[Tensor, Tensor]:
        phi, log_q = self.inner.sample(key, first, n)
        log_q = self._average(phi, log_q)  # q_G is the same on the whole orbit
        choice = torch.from_numpy(streams.uniform(key ^ CHOICE_KEY, first, n) * len(self.group)).long().to(self.device)
        for index in choice.unique().tolist():
            rows = (choice == index).nonzero()[:, 0]
            phi[rows] = self.group[index](phi[rows])
        return phi, log_q

    def log_prob(self, phi: Tensor) -> Tensor:
        return self._average(phi, self.inner.log_prob(phi))

    def _average(self, phi: Tensor, log_q: Tensor) -> Tensor:
        """log q_G, given log q of the fields as they are."""
        batch = max(1, BATCH_SITES // (self.lattice.sites * len(self.group)))
        averages = []
        for fields, own in zip(phi.split(batch), log_q.split(batch), strict=True):
            images = self.inner.log_prob(torch.cat([g(fields) for g in self.group[1:]]).contiguous())
            terms = torch.cat([own, images]).view(len(self.group), -1).T.contiguous()
            averages.append(terms.logsumexp(1) - log(len(self.group)))
        return torch.cat(averages)
