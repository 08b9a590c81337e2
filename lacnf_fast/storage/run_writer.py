"""Writes stored runs.

A block is appended to the columns and the chain's state after it is saved, and only then is run.json replaced, in one
step. Wherever that is cut short, run.json names a state and columns that are whole on the disk.
"""

from __future__ import annotations

__lazy_modules__ = ["filelock", "lacnf_fast.flows.base", "lacnf_fast.flows.weights", "lacnf_fast.storage.models"]

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from time import perf_counter
from typing import Any, BinaryIO

import filelock
import numpy as np

from lacnf_fast.analysis.replica import MEASURED
from lacnf_fast.chains.base import Record
from lacnf_fast.errors import InputError, LacnfError
from lacnf_fast.flows.base import Flow
from lacnf_fast.flows.weights import digest
from lacnf_fast.storage import runs
from lacnf_fast.storage.files import write_atomically
from lacnf_fast.storage.models import save_model

LOCK = ".lock"
PIECE_BYTES = 2**20
FILES_AT_ONCE = 6  # their flushes then share the wait for the disk
CONTENTS = (runs.MODEL, runs.PROBE, "log_w.npy", "fields.npy", f"{MEASURED}*.npy")  # that not every run has
DRAFTS = (f".{runs.RECORD}.*.tmp", f".{runs.MODEL}.*.tmp", ".state-*.tmp", f".{runs.PROBE}.*.tmp")


def check_claim(directory: Path, resume: bool) -> None:
    """Refuses a directory unless it is new, is empty, or holds a run to resume."""
    if not os.path.exists(directory / runs.RECORD):
        require_only(directory, (LOCK, *DRAFTS))
    elif runs.read_info(directory) and not resume:
        raise InputError(f"{directory} already holds a run; resume it, or choose another directory")


@contextmanager
def claim(directory: Path, resume: bool) -> Iterator[RunWriter]:
    """The one writer of a directory. The system drops its lock if the process dies."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(directory / LOCK, blocking=False)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{directory} is being written by another run") from None
    except OSError as error:
        raise InputError(f"{directory} cannot hold a run: {error.strerror}") from None
    try:
        check_claim(directory, resume)
        yield RunWriter(directory)
    finally:
        lock.release()


def require_only(directory: Path, patterns: Iterable[str]) -> None:
    """Refuses a directory with anything else in it."""
    if directory.is_dir():
        for entry in sorted(directory.iterdir()):
            if not any(map(entry.match, patterns)):
                resumable = entry.match("rank-*") or entry.name == runs.RECORD
                found = "a run by another number of ranks" if resumable else f"other files, such as {entry.name}"
                raise InputError(f"{directory} holds {found}; choose a new or empty directory")


class RunWriter:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.info = runs.read_info(directory) or {}  # as on the disk; empty before the first finished block

    @property
    def steps(self) -> int:
        return self.info.get("steps", 0)

    def require_space(self, size: float) -> None:
        if size > (free := shutil.disk_usage(self.directory).free):
            raise InputError(
                f"the run needs {size / 2**30:.3g} GiB in {self.directory}, and {free / 2**30:.3g} are free"
            )

    def begin(self, info: dict[str, Any], flow: Flow | None, probe: Record | None) -> None:
        """Starts afresh. run.json comes first, since it marks the other files as this run's."""
        with self._writing():
            info = {"format": runs.FORMAT, "version": runs.VERSION, "steps": 0, "seconds": 0.0} | info
            self._publish(
                info | {"weights_sha256": None if flow is None else digest(flow), "sessions": [], "columns": {}}
            )
            self._remove(CONTENTS)  # of an earlier start that finished no block
            if flow is not None:
                save_model(flow, self.directory / runs.MODEL, {"name": info["model"]})
            if probe is not None:
                _save(self.directory / runs.PROBE, probe)

    def extend(
        self, blocks: Iterable[Record], state: Callable[[], dict[str, np.ndarray]], session: dict[str, Any]
    ) -> None:
        """Stores each block on a second thread, while the chain makes the next."""
        began = perf_counter() - self.info["seconds"]
        sessions = [*self.info["sessions"], {"first_step": self.steps} | session]
        with self._writing():
            self._remove(("state-*.npz", *DRAFTS))
        with ThreadPoolExecutor(FILES_AT_ONCE) as files, ThreadPoolExecutor(1) as thread:
            pending: Future[None] | None = None
            for block in blocks:
                after = state()
                if pending:
                    pending.result()
                pending = thread.submit(self._commit, files, block, after, sessions, began)
            if pending:
                pending.result()

    def _commit(
        self, files: Executor, block: Record, state: dict[str, Any], sessions: list[dict[str, Any]], began: float
    ) -> None:
        before, steps = self.info["columns"], self.steps + len(block["sums"])
        shapes = {name: list(values.shape[2:]) for name, values in block.items()}
        if before and shapes != {name: column["shape"] for name, column in before.items()}:
            raise InputError(f"the run in {self.directory} recorded {', '.join(before)}; resume with the same measure")

        def append(name: str) -> dict[str, Any]:
            with runs.column_file(self.directory, name).open("r+b" if before else "wb") as file:
                _append(file, block[name], self.steps)
            return {"dtype": block[name].dtype.str, "shape": shapes[name]}

        with self._writing():
            saved = files.submit(_save, runs.state_file(self.directory, steps), state)
            appended = files.map(append, block)
            totals = [runs.checksum(block[name], before[name]["checksum"] if before else 0) for name in block]
            columns = {
                name: found | {"checksum": total} for name, found, total in zip(block, appended, totals, strict=True)
            }
            saved.result()
            superseded = runs.state_file(self.directory, self.steps)
            done = {"steps": steps, "seconds": perf_counter() - began, "sessions": sessions, "columns": columns}
            self._publish(self.info | done)
            superseded.unlink(missing_ok=True)

    def _remove(self, patterns: Iterable[str]) -> None:
        for pattern in patterns:
            for stale in set(self.directory.glob(pattern)) - {runs.state_file(self.directory, self.steps)}:
                stale.unlink()

    def _publish(self, info: dict[str, Any]) -> None:
        write_atomically(self.directory / runs.RECORD, json.dumps(info, indent=2).encode() + b"\n")
        self.info = info

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LacnfError(
                f"{self.directory} cannot be written: {error.strerror}; its first {self.steps} steps are safe, "
                "so resume it when that is mended"
            ) from error


def _save(path: Path, arrays: dict[str, Any]) -> None:
    np.savez(content := BytesIO(), **arrays)
    write_atomically(path, content.getvalue())


def _append(file: BinaryIO, values: np.ndarray, steps: int) -> None:
    """Puts rows after the first `steps` of a .npy file, which NumPy can open at every moment after its first write."""

    def write_header(rows: int) -> None:
        """NumPy leaves room in a header for the first extent to grow."""
        file.seek(0)
        header = {"descr": values.dtype.str, "fortran_order": False, "shape": (rows, *values.shape[1:])}
        np.lib.format.write_array_header_1_0(file, header)

    write_header(steps)
    file.seek(steps * values[0].nbytes, os.SEEK_CUR)
    content = values.data.cast("B")
    for start in range(0, len(content), PIECE_BYTES):
        file.write(content[start : start + PIECE_BYTES])
        _write_behind(file)
    file.truncate()
    write_header(steps + len(values))
    file.flush()
    os.fsync(file.fileno())


def _write_behind(file: BinaryIO) -> None:
    """Sets the disk to work while the next piece is copied, and frees the pages that it has done for that piece."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
