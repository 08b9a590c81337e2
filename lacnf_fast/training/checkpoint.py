"""The two files of a run: the best model so far, and beside it all that a resume needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from lacnf_fast.errors import InputError
from lacnf_fast.storage.files import write_atomically

VERSION = 1


def path_for(out: Path) -> Path:
    return out.with_name(f"{out.name}.checkpoint")


@contextmanager
def claimed(out: Path, resume: bool) -> Iterator[dict[str, Any] | None]:
    """Holds `out` against other writers, and gives the checkpoint to go on from, if there is one."""
    if out.is_dir():
        raise InputError(f"{out} is a directory; name a model file, such as {out / 'model.safetensors'}")
    checkpoint, lock = path_for(out), FileLock(out.with_name(f".{out.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another process is training {out}") from None
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}") from None
    try:
        if checkpoint.exists() and not resume:
            raise InputError(f"{checkpoint} exists; continue that training with --resume, or choose another --out")
        if out.exists() and not checkpoint.exists():
            raise InputError(f"{out} exists, with no checkpoint to resume; to go on from it, give it as --model")
        yield _read(checkpoint) if checkpoint.exists() else None
    finally:
        lock.release()


def write(out: Path, job: dict[str, Any], state: dict[str, Any]) -> None:
    content = BytesIO()
    torch.save({"version": VERSION, "job": job, "state": state}, content)
    write_atomically(path_for(out), content.getvalue())


def require_same_job(out: Path, saved: dict[str, Any], job: dict[str, Any]) -> None:
    for name, value in job.items():
        if saved.get(name) != value:
            was = "" if name == "lattices" else f": {saved.get(name)}, not {value}"
            raise InputError(f"{path_for(out)} belongs to a training that differs in its {name}{was}")


def _read(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive can raise almost anything
        raise InputError(f"{path} is truncated or damaged ({type(error).__name__})") from None
    match content:
        case {"version": int(version)} if version > VERSION:
            raise InputError(f"{path} has checkpoint format {version}, newer than this lacnf's {VERSION}")
        case {"version": int(), "job": dict(), "state": dict()}:
            return content
    raise InputError(f"{path} is not a training checkpoint")
