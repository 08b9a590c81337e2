"""What a record says about the machine and the software that made it."""

from __future__ import annotations

import platform
from importlib.metadata import version
from pathlib import Path

from lacnf_fast import native


def processor() -> dict[str, str]:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    name = names[0] if names else platform.processor() or platform.machine()
    return {"cpu": name, "instruction_set": native.instruction_set()}


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in ("lacnf-fast", "numpy", "torch")}
