"""Contexts that keep the caller's settings of PyTorch away from a flow."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def without_autocast(device: torch.device) -> Iterator[None]:
    """In the lower precision of a caller's autocast, `log_prob` would not be the density of the draws."""
    with torch.autocast(device.type, enabled=False):
        yield


@contextmanager
def pytorch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
