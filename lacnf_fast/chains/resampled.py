"""An exact chain on a flow's proposals that wastes fewer of them than Metropolis–Hastings does.

Lay the proposals end to end, each as long as its weight, and walk along them in equal strides. The state is the one
underfoot. A point of that line lies in φ with probability q(φ) w(φ) / Z = p(φ), whatever the stride. So a walker that
starts at a uniform point within a sample of p has a sample of p at every step. With strides of about Z it takes one
proposal a step, and holds each for w / Z steps, rounded up or down, where Metropolis–Hastings leaves that to chance.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from lacnf_fast import _core, streams
from lacnf_fast.backends.base import Draws
from lacnf_fast.chains.base import Record
from lacnf_fast.chains.flow import FlowChain
from lacnf_fast.chains.runner import sample_bytes

PILOT, CLIPPED = 1024, 4  # proposals that set the stride; the heaviest few are clipped, or one could set it alone
EPOCH = 2048
SPARE = 32  # proposals drawn beyond the expected need
DRAW_BYTES = 2**26
THREAD_BYTES = 2**21  # of a copy, that repay one more thread


class ResampledChain(FlowChain):
    """`accepted` says whether a step reached a new proposal. `log_w` reports the weight of one proposal a step.

    The walker and the report go through the proposals at slightly different paces. Every EPOCH steps the one behind
    skips to the other, over proposals that it has not looked at, so both still see independent draws of q.
    """

    _log_stride: float
    _cursors: tuple[int, int]  # the first proposal that the walker has not stepped on, and the first not reported
    _ahead: float  # the strides from the walker to the end of its state

    def start(self) -> None:
        super().start()
        self._log_stride, self._cursors = self._pilot(), (0, 0)
        with np.errstate(over="ignore", invalid="ignore"):
            self._ahead = streams.uniform(self._accept_key, 0, 1)[0] * np.exp(self._log_w - self._log_stride)

    def expect(self, steps: int) -> None:
        self._read = self.backend.reader(self._proposal_key, max(self._cursors) + steps + steps // 8 + 2 * SPARE)

    def advance(self, out: Record) -> None:
        steps, done, spare = len(out["sums"]), 0, SPARE
        most = DRAW_BYTES // sample_bytes(self.lattice, "fields" in out) + 1
        while done < steps:
            taken = self._walk({name: column[done : done + most, 0] for name, column in out.items()}, spare)
            done, spare = done + taken, SPARE if taken else 2 * spare

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {"cursors": np.array(self._cursors), "walk": np.array([self._log_stride, self._ahead])}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """If the state weighs otherwise on this back end, the walker keeps its share of the way through it."""
        super().restore(state)
        self._cursors, (self._log_stride, ahead) = tuple(state["cursors"].tolist()), state["walk"]
        self._ahead = ahead * np.exp(self._log_w - state["log_w"][0])

    def parameters(self) -> dict[str, Any]:
        return {"resample": True}

    def _pilot(self) -> float:
        """About log Z, from proposals of its own. With no finite weight it is −inf, and the walker never moves."""
        self.backend.draw(self.streams.key("stride"), 0, draws := Draws.empty(self.lattice, PILOT))
        log_w = np.sort(self._weigh(draws))
        return float(np.logaddexp.reduce(np.minimum(log_w, log_w[-1 - CLIPPED])) - np.log(PILOT))

    def _weigh(self, draws: Draws) -> np.ndarray:
        """log w, which is −inf wherever it is not finite."""
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(draws.log_w(self.lattice), False, -np.inf, -np.inf, -np.inf)

    def _walk(self, out: Record, spare: int) -> int:
        """Fills as many rows of the columns [steps, ...] as one draw is enough for, and returns their number."""
        first, row, before = min(self._cursors), np.empty(len(out["sums"]), np.int64), self._present("fields" in out)
        needed = max(self._cursors) - first + len(row) + spare
        self._read(first, draws := Draws.empty(self.lattice, needed, "fields" in out))
        log_w = self._weigh(draws)
        walker = self._step, self._cursors[0] - first, self._cursors[1] - first, self._ahead
        steps, *cursors, self._ahead = _core.resample(log_w, self._log_stride, EPOCH, *walker, row, out["log_w"])
        self._step, self._cursors, row = self._step + steps, (first + cursors[0], first + cursors[1]), row[:steps]

        out["accepted"][:steps], stayed = np.diff(row, prepend=-1) > 0, row.searchsorted(0)
        for name, values in before.items():
            out[name][:stayed] = values
            _gather(getattr(draws, name), row[stayed:], out[name][stayed:steps], self.threads)
        if stayed < steps:
            self._move_to(first + int(row[-1]), {name: out[name] for name in before}, steps - 1)
            self._log_w = float(log_w[row[-1]])
        return steps


def _gather(source: np.ndarray, rows: np.ndarray, target: np.ndarray, threads: int) -> None:
    """target = source[rows]. Most of its time goes to the target's new pages, which threads can share."""

    def take(rows: np.ndarray, target: np.ndarray) -> None:
        source.take(rows, 0, target, mode="clip")  # "raise" would buffer

    if (parts := min(threads, target.nbytes // THREAD_BYTES)) < 2:
        return take(rows, target)
    with ThreadPoolExecutor(parts) as pool:
        list(pool.map(take, np.array_split(rows, parts), np.array_split(target, parts)))
