"""Brings a GPU's samples to the host, while it computes the next ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lacnf_fast.backends.base import Draws

if TYPE_CHECKING:
    from lacnf_fast.backends.gpu import GpuBackend, Proposals

STAGED_BYTES = 2**24


@dataclass(frozen=True)
class Batch:
    samples: range
    made: Proposals
    done: torch.cuda.Event


class GpuReader:
    """Keeps a batch ahead of its caller, up to sample `stop`. So the GPU is full however few samples a call takes."""

    def __init__(self, backend: GpuBackend, key: int, stop: int) -> None:
        self.backend, self.key, self.stop = backend, key, stop
        self._cuda = torch.get_device_module(backend.device)  # torch.cpu has streams that do nothing
        self._queued: list[Batch] = []
        with backend.selected():
            self._copying = self._cuda.Stream(priority=-1)  # from another pool than the streams that record graphs

    def __call__(self, first: int, out: Draws) -> None:
        while len(out):
            batch = self._holding(first, max(self.stop, first + len(out)), out.fields is not None)
            start, count = first - batch.samples.start, min(len(out), batch.samples.stop - first)
            self._copying.wait_event(batch.done)
            with self._cuda.stream(self._copying):
                for name, array in vars(out[:count]).items():
                    if array is not None:
                        _copy(batch.made[name][start : start + count], torch.from_numpy(array))
            first, out = first + count, out[count:]

    def _holding(self, first: int, stop: int, fields: bool) -> Batch:
        """The batch with that sample, once the one after it is queued too."""
        queued = self._queued
        while queued and (first not in queued[0].samples or (fields and "fields" not in queued[0].made)):
            del queued[0]
        while len(queued) < 2 and (start := queued[-1].samples.stop if queued else first) < stop:
            samples = range(start, min(stop, start + self.backend.most(fields)))
            made = self.backend.propose(self.key, start, len(samples), fields)
            made = {name: values.contiguous() for name, values in made.items()}  # later it would wait for a kernel
            queued.append(Batch(samples, made, self._cuda.current_stream(self.backend.device).record_event()))
        return queued[0]


def _copy(source: Tensor, target: Tensor) -> None:
    """Through pinned memory, from which PyTorch's threads share the cost of the target's new pages. It blocks."""
    pieces = STAGED_BYTES // source.itemsize
    for piece, place in zip(source.view(-1).split(pieces), target.view(-1).split(pieces), strict=True):
        place.copy_(torch.empty_like(place, pin_memory=piece.is_cuda).copy_(piece))
