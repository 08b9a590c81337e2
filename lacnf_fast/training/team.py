"""The processes of a data-parallel run. Each takes its own batch, and all apply the mean gradient."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch import Tensor

from lacnf_fast import distributed
from lacnf_fast.errors import LacnfError


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @classmethod
    def joined(cls) -> "Team":
        distributed.join()
        return cls(distributed.rank(), distributed.size())

    def share(self, value: Any) -> Any:
        """The first rank's `value`."""
        box = [value]
        if self.size > 1:
            with _connected():
                dist.broadcast_object_list(box)
        return box[0]

    def average(self, tensor: Tensor) -> None:
        if self.size > 1:
            with _connected():
                dist.all_reduce(tensor)
            tensor /= self.size


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LacnfError("another rank of this training has stopped; continue it with --resume") from error
