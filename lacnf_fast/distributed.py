"""The processes of a `torchrun` job. Alone, a process is rank 0 of 1, and nothing here touches the network."""

from __future__ import annotations

__lazy_modules__ = ["torch"]

import atexit
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from lacnf_fast import native
from lacnf_fast.errors import LacnfError

PATIENCE = timedelta(days=30)  # ranks may finish a long run far apart; one that dies closes its sockets at once


def rank() -> int:
    return distributed.get_rank() if _joined() else _from_launcher("RANK", 0)


def size() -> int:
    return distributed.get_world_size() if _joined() else _from_launcher("WORLD_SIZE", 1)


def local_size() -> int:
    """The ranks on this machine."""
    return _from_launcher("LOCAL_WORLD_SIZE", 1)


def local_threads(threads: int | None) -> int:
    """`threads`; by default, this rank's share of the machine's CPUs."""
    return native.thread_count(threads) if threads is not None else max(1, native.thread_count(None) // local_size())


def shows_progress(wanted: bool | None = None) -> bool:
    """Only the first rank shows a bar, and by default only on a terminal or in a notebook."""
    if wanted is None:
        wanted = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    return wanted and rank() == 0


def take_device() -> None:
    """Makes "cuda" mean this rank's own GPU."""
    if size() > 1 and not _joined() and native.has_gpu():
        torch.cuda.set_device(_from_launcher("LOCAL_RANK", 0) % torch.cuda.device_count())


def join() -> None:
    """Joins the job's process group, unless the process is alone or the user's script already has."""
    if size() > 1 and not _joined():
        take_device()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if native.has_gpu() else "gloo", timeout=PATIENCE)
        atexit.register(_leave)


def together[T](task: Callable[[], T]) -> list[T]:
    """Runs `task` on every rank, and gives each the results of all. An error on one is raised on all."""
    if size() == 1:
        return [task()]
    join()
    try:
        outcome: T | LacnfError = task()
    except LacnfError as error:
        outcome = error
    outcomes: list[Any] = [None] * size()
    try:
        distributed.all_gather_object(outcomes, outcome)
    except RuntimeError as error:
        raise LacnfError(
            "another rank has stopped; a stored run keeps its finished blocks, and can be resumed"
        ) from error
    for found in outcomes:
        if isinstance(found, LacnfError):
            raise found
    return outcomes


def alongside[T](task: Callable[[], T]) -> T:
    """Like `together`, but each rank keeps its own result."""
    results: list[T] = []
    together(lambda: results.append(task()))
    return results[0]


def _joined() -> bool:
    return "torch" in sys.modules and distributed.is_available() and distributed.is_initialized()


def _leave() -> None:
    if _joined():
        distributed.destroy_process_group()


def _from_launcher(name: str, default: int) -> int:
    """Batch systems set some of these variables too, for processes that have no group to join."""
    launched = all(key in os.environ for key in ("MASTER_PORT", "MASTER_ADDR", "WORLD_SIZE", "RANK"))
    return int(os.environ.get(name, default)) if launched else default
