"""The processes of a data-parallel run. Each takes its own batch, and all apply the mean gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import torch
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

    def first[T](self, task: Callable[[], T]) -> T:
        """Runs `task` on the first rank alone, and gives every rank its result or its error."""
        if self.size == 1:
            return task()
        return cast("T", distributed.together(lambda: task() if self.rank == 0 else None)[0])

    def average(self, tensor: Tensor) -> None:
        if self.size > 1:
            try:
                torch.distributed.all_reduce(tensor)
            except RuntimeError as error:
                raise LacnfError("another rank has stopped; the training is saved, and can be resumed") from error
            tensor /= self.size
