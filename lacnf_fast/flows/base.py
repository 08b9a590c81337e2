"""What every flow offers."""

from abc import ABC, abstractmethod
from math import log, pi
from typing import Any, ClassVar

from torch import Tensor, nn

from lacnf_fast.lattice import Lattice


class Flow(nn.Module, ABC):
    """An invertible map from standard normal noise to fields in the standard convention, with its density q."""

    kind: ClassVar[str]  # names the architecture in model files
    even: ClassVar[bool] = False  # q(−φ) = q(φ) by construction
    config: dict[str, Any]  # the constructor's arguments, as plain values

    @abstractmethod
    def check(self, lattice: Lattice) -> None:
        """Raises InputError if the flow is not defined on this lattice."""

    @abstractmethod
    def transform(self, lattice: Lattice, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Noise [n, *shape] → fields [n, *shape] and their log q, float64 [n]."""

    @abstractmethod
    def log_prob(self, lattice: Lattice, phi: Tensor) -> Tensor:
        """Fields [n, *shape] → log q, float64 [n]."""


def log_normal(noise: Tensor) -> Tensor:
    """[n, ...] → float64 [n]: the log density of standard normal noise."""
    return -0.5 * (noise.double().square() + log(2 * pi)).flatten(1).sum(1)
