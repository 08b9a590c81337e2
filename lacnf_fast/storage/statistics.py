"""BatchNorm's frozen statistics in the user's cache. Losing them costs only time, so no fault here stops a run.

A name's hash picks one of 256 files, which bounds the folder with no bookkeeping. The archive holds the whole name, and
a checksum of its own.
"""

from contextlib import suppress
from hashlib import sha256
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lacnf_fast.storage.cache import cache_directory
from lacnf_fast.storage.files import write_atomically


def load_statistics(name: str) -> Tensor | None:
    """None if the entry is missing, damaged or another name's."""
    with suppress(Exception), np.load(BytesIO(_path(name).read_bytes())) as entry:  # damage can raise almost anything
        if entry["name"] == name:
            return torch.from_numpy(entry["moments"])
    return None


def save_statistics(name: str, moments: Tensor) -> None:
    """Atomic, so processes may race."""
    np.savez(content := BytesIO(), name=name, moments=moments.numpy())
    with suppress(OSError):
        write_atomically(_path(name), content.getvalue())


def _path(name: str) -> Path:
    return cache_directory() / "batch-norm" / f"{sha256(name.encode()).hexdigest()[:2]}.npz"
