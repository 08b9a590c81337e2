"""What the machine offers the native code: instruction sets, threads, memory and a GPU."""

__lazy_modules__ = ["psutil", "torch"]

import os

import psutil
import torch

from lacnf_fast import _core
from lacnf_fast.errors import InputError, one_of, whole_number

MAX_THREADS = 1024


def instruction_sets() -> list[str]:
    """Those that this CPU can run, best last."""
    return _core.instruction_sets()


def instruction_set() -> str:
    """The best one, unless the environment variable LACNF_ISA names another."""
    available = instruction_sets()
    return one_of("LACNF_ISA", os.environ.get("LACNF_ISA") or available[-1], available)


def thread_count(threads: int | None) -> int:
    """`threads` after a check; by default, the CPUs that this process may run on."""
    if threads is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (threads := whole_number("threads", threads)) > MAX_THREADS:
        raise InputError(f"threads is limited to {MAX_THREADS}, not {threads}")
    return threads


def cuda_is_lost() -> bool:
    """Whether this process was forked from one that had used CUDA, which cannot start again in it."""
    return torch.cuda._is_in_bad_fork()


def has_gpu() -> bool:
    return not cuda_is_lost() and torch.cuda.is_available()


def require_memory(size: float, purpose: str, cure: str) -> None:
    """Refuses at once a job of `size` bytes that would not fit."""
    if size > 2**26 and size > (available := psutil.virtual_memory().available):
        raise InputError(f"{purpose} needs {size / 2**30:.3g} GiB, and {available / 2**30:.3g} GiB are free; {cure}")
