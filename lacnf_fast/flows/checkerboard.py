"""The paper's baseline, Model 3: affine couplings over the whole lattice at once."""

from torch import Tensor, nn

from lacnf_fast.errors import InputError
from lacnf_fast.flows.base import Flow, log_normal
from lacnf_fast.flows.layers import Conv, Couplings, Grid, checked_size, grid_of
from lacnf_fast.lattice import Lattice


class CheckerboardFlow(Flow):
    """`depth` couplings with 3×3 convolutions of `width` channels, conditioned on λ alone."""

    kind = "checkerboard"

    def __init__(self, depth: int = 12, width: int = 16) -> None:
        super().__init__()
        self.depth, self.width = checked_size(depth, width)
        self.config = {"depth": self.depth, "width": self.width}
        self.init_layer = nn.Sequential(Conv(1, self.width, 1, ndim=2), nn.ELU())
        self.realnvp = Couplings(self.depth, self.width, ndim=2)

    def check(self, lattice: Lattice) -> None:
        if lattice.ndim != 2:
            raise InputError(f"the checkerboard flow needs a lattice of 2 dimensions, not {lattice.ndim}")

    def conditioned(self, lattice: Lattice, phi: Tensor) -> tuple[Tensor, Tensor, Grid]:
        """Fields [n, T, X] as the couplings take them: [T·X, n], with their features and their grid."""
        features = self.init_layer(phi.new_full((1, 1, 1), lattice.lam))
        return phi.flatten(1).T.contiguous(), features, grid_of(lattice.shape, lattice.periodic, phi.device)

    def transform(self, lattice: Lattice, noise: Tensor) -> tuple[Tensor, Tensor]:
        phi, log_det = self.realnvp(*self.conditioned(lattice, noise))
        return phi.T.reshape(noise.shape).contiguous(), log_normal(noise) - log_det.sum(0)

    def log_prob(self, lattice: Lattice, phi: Tensor) -> Tensor:
        noise, log_det = self.realnvp.inverse(*self.conditioned(lattice, phi))
        return log_normal(noise.T) - log_det.sum(0)
