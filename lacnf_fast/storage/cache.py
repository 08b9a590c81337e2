"""The user's cache of tuned models. Losing it costs only time, so no fault of it stops a run."""

import os
from contextlib import suppress
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Any

from lacnf_fast.errors import InputError
from lacnf_fast.flows.base import Flow
from lacnf_fast.flows.weights import digest
from lacnf_fast.lattice import Lattice
from lacnf_fast.storage.models import load_model, save_model


def cache_directory() -> Path:
    # Imported here, since before Python 3.15 no import is lazy, and bench/gpu_check.py runs without this package.
    chosen = os.environ.get("LACNF_CACHE") or import_module("platformdirs").user_cache_path("lacnf-fast")
    return Path(chosen).expanduser()


class ModelCache:
    """The models that were tuned on one lattice from one starting model, by their number of steps."""

    def __init__(self, lattice: Lattice, start: Flow) -> None:
        key = sha256(f"{lattice!r} {digest(start)}".encode()).hexdigest()[:16]
        self.directory = cache_directory() / f"{'x'.join(map(str, lattice.shape))}-{key}"

    def steps(self) -> list[int]:
        return [int(path.stem) for path in self.directory.glob("*.safetensors") if path.stem.isdecimal()]

    def load(self, steps: int) -> Flow | None:
        """None if the entry is missing or damaged."""
        with suppress(InputError, OSError):
            return load_model(self.directory / f"{steps}.safetensors")
        return None

    def save(self, steps: int, flow: Flow, info: dict[str, Any]) -> None:
        """Atomic, so processes may race."""
        with suppress(OSError):
            save_model(flow, self.directory / f"{steps}.safetensors", info)
