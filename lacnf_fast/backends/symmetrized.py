"""The average of a flow over the lattice's symmetries."""

from math import log

import numpy as np
import torch
from torch import Tensor

from lacnf_fast import streams
from lacnf_fast.backends.base import BATCH_SITES, Backend

CHOICE_KEY = 0x5851F42D4C957F2D  # any constant: it separates the choice of g from the noise
FEWEST_IMAGES = 256  # in one call of the inner back end, to fill its lanes and threads


class Symmetrized(Backend):
    """q_G(φ) = mean over g in G of q(gφ), drawn by applying a uniformly random g to a draw from q."""

    def __init__(self, inner: Backend, even: bool) -> None:
        self.inner, self.name, self.lattice, self.device = inner, inner.name, inner.lattice, inner.device
        self.group = self.lattice.symmetries(with_sign=not even)

    def sample(self, key: int, first: int, n: int) -> tuple[Tensor, Tensor]:
        phi, log_q = self.inner.sample(key, first, n)
        log_q = self._average(phi, log_q)  # q_G is the same on the whole orbit
        choice = (streams.uniform(key ^ CHOICE_KEY, first, n) * len(self.group)).astype(int)
        for index in np.unique(choice):
            rows = torch.from_numpy(np.flatnonzero(choice == index)).to(self.device)
            phi.index_copy_(0, rows, self.group[index](phi.index_select(0, rows)))
        return phi, log_q

    def log_prob(self, phi: Tensor) -> Tensor:
        return self._average(phi, self.inner.log_prob(phi))

    def _average(self, phi: Tensor, log_q: Tensor) -> Tensor:
        """log q_G, given log q of the fields as they are."""
        order = len(self.group)
        batch = max(1, max(FEWEST_IMAGES, BATCH_SITES // self.lattice.sites) // order)
        others = [self.inner.log_prob(self._images(fields)).view(order - 1, -1) for fields in phi.split(batch)]
        return torch.cat([log_q[None], torch.cat(others, 1)]).T.contiguous().logsumexp(1) - log(order)

    def _images(self, phi: Tensor) -> Tensor:
        """[n, *shape] → [(|G| − 1) n, *shape]"""
        if phi.device.type != "cpu":
            return torch.cat([g(phi) for g in self.group[1:]]).contiguous()
        # Not PyTorch, whose idle threads would spin on the cores that the native kernel needs next.
        images = np.empty((len(self.group) - 1, *phi.shape), np.float32)
        np.stack([g(phi.numpy()) for g in self.group[1:]], out=images)
        return torch.from_numpy(images).flatten(0, 1)
